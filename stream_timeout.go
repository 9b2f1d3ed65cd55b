package evloop

import (
	"os"
	"time"

	"github.com/evloop/evloop/internal/transport"
)

// goroutineLag is how long a transport's goroutines get to report progress that came in time.
const goroutineLag = 10 * time.Millisecond

// timeouts is a stream's limits on waiting. Progress only notes the time; the one timer
// works out, when it fires, whether a limit has really passed.
type timeouts struct {
	timer             Timer
	idle, read, write time.Duration // 0 for none

	idleSince, readSince, writeSince instant
	unread                           int     // what the kernel held for the peer, when last known
	overdue                          instant // the last deadline to which goroutineLag was added
}

// SetIdleTimeout aborts the stream with [os.ErrDeadlineExceeded] once it has made no
// progress in either direction for d. Zero or less switches that off. A peer that
// stops with output still in the kernel may take up to twice d to be noticed.
func (s *Stream) SetIdleTimeout(d time.Duration) {
	s.loop.checkOwner("Stream.SetIdleTimeout")
	s.setTimeout(d, func(t *timeouts) (*time.Duration, *instant) { return &t.idle, &t.idleSince })
}

// SetReadTimeout aborts the stream with [os.ErrDeadlineExceeded] once it has waited d
// for input. Time in which it wants none does not count: while it is paused or held
// back, after the peer's end, or while its Conn has no Read waiting. Zero or less switches that off.
func (s *Stream) SetReadTimeout(d time.Duration) {
	s.loop.checkOwner("Stream.SetReadTimeout")
	s.setTimeout(d, func(t *timeouts) (*time.Duration, *instant) { return &t.read, &t.readSince })
}

// SetWriteTimeout aborts the stream with [os.ErrDeadlineExceeded] once it has had a
// backlog for d, and at most a quarter more, of which the peer has taken nothing.
// Zero or less switches that off.
func (s *Stream) SetWriteTimeout(d time.Duration) {
	s.loop.checkOwner("Stream.SetWriteTimeout")
	s.setTimeout(d, func(t *timeouts) (*time.Duration, *instant) { return &t.write, &t.writeSince })
}

func (s *Stream) setTimeout(d time.Duration, which func(*timeouts) (limit *time.Duration, since *instant)) {
	if s.closed || d <= 0 && !s.hasTimeouts() {
		return
	}
	x := s.extras()
	if x.timeouts == nil {
		x.timeouts = &timeouts{timer: *s.loop.newInternalTimer(internalTimer, s.checkTimeouts)}
	}
	limit, since := which(x.timeouts)
	*limit, *since = max(d, 0), s.loop.clock.now()
	s.armTimeouts(*since)
	s.updateActive()
}

func (s *Stream) hasTimeouts() bool { return s.more != nil && s.more.timeouts != nil }

func (s *Stream) hasIdleTimeout() bool { return s.hasTimeouts() && s.more.timeouts.idle > 0 }

func (s *Stream) stopTimeouts() {
	if s.hasTimeouts() {
		s.more.timeouts.timer.Stop()
		s.more.timeouts = nil
	}
}

// noteProgress needs the extras.
func (s *Stream) noteProgress(direction Events) {
	x := s.more
	x.shortage.progress()
	if x.linger != nil && direction == Writable {
		x.linger.Progress(s.loop.clock.uptime())
	}
	t := x.timeouts
	if t == nil {
		return
	}
	t.idleSince = s.loop.clock.now()
	if direction == Readable {
		t.readSince = t.idleSince
		return
	}
	t.writeSince, t.unread = t.idleSince, 0
	// TCP's count soon falls to 0 by itself. Any other stays until the peer reads.
	if s.transport.Kind() != transport.TCP {
		t.unread = s.transport.Outstanding(transport.Unread)
	}
}

// beginWait starts the timeout, if there is one, of a direction in which the stream has begun to wait.
func (s *Stream) beginWait(direction Events) {
	if !s.hasTimeouts() {
		return
	}
	t := s.more.timeouts
	limit, since := t.read, &t.readSince
	if direction == Writable {
		limit, since = t.write, &t.writeSince
	}
	if limit > 0 {
		*since = s.loop.clock.now()
		s.armTimeouts(*since)
	}
	if limit > 0 && direction == Writable {
		t.unread = s.transport.Outstanding(transport.Unread)
	}
}

// deadline returns when the first of the timeouts that apply now passes.
func (s *Stream) deadline() instant {
	t, deadline := s.more.timeouts, never
	if t.idle > 0 {
		deadline = t.idleSince.add(t.idle)
	}
	if t.read > 0 && s.reading == readOpen && s.wantsInput() && !s.connIsIdle() {
		deadline = min(deadline, t.readSince.add(t.read))
	}
	if t.write > 0 && s.awaitsRoom() {
		deadline = min(deadline, t.writeSince.add(t.write))
	}
	return deadline
}

func (s *Stream) armTimeouts(now instant) {
	t, deadline := s.more.timeouts, s.deadline()
	if t.write > 0 && s.awaitsRoom() { // the kernel shows that the peer has read, but not when
		deadline = min(deadline, now.add(t.write/4))
	}
	switch {
	case deadline == never:
		t.timer.Stop()
	case !t.timer.active || deadline < t.timer.when:
		t.timer.Reset(time.Duration(deadline - now))
	}
}

func (s *Stream) checkTimeouts() {
	now := s.loop.clock.now()
	if s.deadline() <= now || s.awaitsRoom() {
		s.catchUp()
	}
	switch {
	case !s.hasTimeouts():
	case s.deadline() > now:
		s.armTimeouts(now)
	case s.mayHearLate() && s.more.timeouts.overdue != s.deadline():
		s.more.timeouts.overdue = s.deadline()
		s.more.timeouts.timer.Reset(goroutineLag)
	default:
		s.reset(os.ErrDeadlineExceeded)
	}
}

// mayHearLate reports whether progress has to pass through goroutines, which a stall of the
// whole process holds up as much as the loop. Only a real clock runs on meanwhile.
func (s *Stream) mayHearLate() bool {
	return s.isServed() && !s.loop.clock.isVirtual && s.loop.bubble == nil
}

// catchUp looks for progress that the loop has not heard of: because it was late, or
// because a slow peer can take megabytes from the kernel before there is room again.
func (s *Stream) catchUp() {
	t := s.more.timeouts
	if unread := s.transport.Outstanding(transport.Unread); unread != t.unread {
		s.noteProgress(Writable)
		t.unread = unread
	}
	if s.flow == flowBlocked {
		s.send(nil)
	}
	if s.wantsInput() {
		s.readAhead()
	}
}
