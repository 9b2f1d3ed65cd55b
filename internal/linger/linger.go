// Package linger decides how long a connection that is closing must stay open.
//
// Closing a socket that has unread input resets it, and the reset destroys output that is
// still on its way. So a closing stream lingers: it discards input until the peer has all
// the bytes and has either ended or gone quiet. Times are measured from any fixed origin.
package linger

import (
	"cmp"
	"time"
)

const (
	// Quiet is how long a peer must have sent nothing, if it has not since the close began.
	Quiet = 20 * time.Millisecond
	// Max is the wait for a peer that has everything and never stops sending.
	Max = 2 * time.Second

	quietAfterSending = 250 * time.Millisecond
	maxGap            = time.Second          // between checks; the kernel does not announce acknowledgements
	grid              = 2 * time.Millisecond // on which a crowd's first checks fall, to share a wake-up
)

// State is one connection's lingering. The zero value is ready for Begin.
type State struct {
	undone      int           // bytes that the peer had not taken, at the last check
	progressAt  time.Duration // when that last changed
	deliveredAt time.Duration // when the peer was first seen to have everything
	quietAt     time.Duration // from when the peer counts as quiet
	unpolled    bool
}

// Facts are what a check knows of the connection.
type Facts struct {
	Undone    int  // bytes that the peer has not taken
	Delivered bool // the peer's system has every byte, and has been told of the end
	PeerEnded bool
	NeedsEnd  bool          // silence is not enough to show that the peer has the output
	Timeout   time.Duration // for a peer that takes nothing
}

// A Verdict is the outcome of a check.
type Verdict uint8

// The verdicts.
const (
	Waiting Verdict = iota
	Done
	Stalled
)

// Begin starts the wait, or starts it again, and returns the time to the first check. In a
// crowd only the checks look at the peer, until it turns out to be sending or to have stalled.
func (s *State) Begin(now time.Duration, inCrowd bool) time.Duration {
	s.progressAt, s.quietAt, s.unpolled = now, max(s.quietAt, now+Quiet), inCrowd
	if inCrowd {
		return 2*grid - now%grid
	}
	return Quiet
}

// Polled reports whether the peer's input is to be discarded as it arrives.
func (s *State) Polled() bool { return !s.unpolled }

// Progress notes that the system has taken output.
func (s *State) Progress(now time.Duration) { s.progressAt = now }

// Heard notes that the peer has sent something.
func (s *State) Heard(now time.Duration) { s.quietAt, s.unpolled = now+quietAfterSending, false }

// Check returns the verdict, and the time to the next check.
func (s *State) Check(now time.Duration, f Facts) (Verdict, time.Duration) {
	if f.Undone != s.undone {
		s.undone, s.progressAt = f.Undone, now
	}
	if f.Delivered {
		s.deliveredAt = cmp.Or(s.deliveredAt, now)
		if f.PeerEnded || now >= s.quietAt && !f.NeedsEnd || now-s.deliveredAt >= min(Max, f.Timeout) {
			return Done, 0
		}
		return Waiting, Quiet
	}
	stalled := now - s.progressAt
	if stalled >= f.Timeout {
		return Stalled, 0
	}
	gap := min(max(stalled/4, Quiet), maxGap, f.Timeout-stalled)
	s.unpolled = s.unpolled && gap <= Quiet
	return Waiting, gap
}

// A Crowd notices when connections close so often that waking for each peer's end would
// be a large part of their cost. The zero value is ready.
type Crowd struct{ until time.Duration }

// Join notes a close, and reports whether it is part of a crowd.
func (c *Crowd) Join(now time.Duration) bool {
	crowded := now < c.until
	c.until = now + grid
	return crowded
}
