package evloop

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/transport"
)

// This file is what streams, listeners and UDP sockets share in waiting on their endpoints.

// An endpointOwner is a handle whose endpoint may have to report its own readiness.
type endpointOwner interface {
	source
	// updateInterest calls the endpoint's Want.
	updateInterest()
	// endpointClosed follows a Close of the endpoint that had to wait.
	endpointClosed()
}

// A notifier brings such reports to the loop, merged.
type notifier struct {
	loop   *Loop
	owner  endpointOwner
	events atomic.Uint32 // not zero while it is queued
}

func (l *Loop) newNotifier(owner endpointOwner) *notifier { return &notifier{loop: l, owner: owner} }

// Notify implements transport.Notifier. Readiness is news for the poll phase, which keeps
// no loop alive; the end of a Close is a completion.
func (n *notifier) Notify(events transport.Events) {
	if events&transport.Closed != 0 {
		n.loop.enqueue(step(n.owner.endpointClosed))
		return
	}
	if before := n.events.Or(uint32(events)); before != 0 {
		return
	}
	wake := n.loop.news.Add(n)
	switch {
	case !wake:
	case n.loop.driver != nil:
		n.loop.driver.wakeInTurn()
	default:
		n.loop.pending.Wake()
	}
}

func (n *notifier) deliver() {
	events := Events(n.events.Swap(0))
	if !n.owner.base().closed {
		defer n.owner.updateInterest() // also when a callback's panic leaves the run
		n.loop.counts.events++
		n.owner.ready(events)
	}
}

const (
	minShortageDelay = time.Millisecond
	maxShortageDelay = 256 * time.Millisecond
)

// A shortage is a handle's wait for the kernel to have buffers again. Nothing announces
// that, and meanwhile the descriptor looks ready, so polling it would spin. Instead
// the direction that failed is muted, for longer each time. Nil is no shortage.
type shortage struct {
	timer *Timer
	delay time.Duration // the last since there was progress
	muted Events
}

// newShortage calls update each time a wait is over.
func (l *Loop) newShortage(update func()) *shortage {
	sh := new(shortage)
	sh.timer = l.newInternalTimer(realTimeTimer, func() {
		sh.muted = 0
		update()
	})
	return sh
}

func (sh *shortage) mute(direction Events) {
	sh.muted |= direction
	if !sh.timer.active {
		sh.delay = backoff.Next(sh.delay, minShortageDelay, maxShortageDelay)
		sh.timer.Reset(sh.delay)
	}
}

// allow returns the part of want that is worth polling for.
func (sh *shortage) allow(want Events) Events {
	if sh == nil {
		return want
	}
	return want &^ sh.muted
}

// lasting reports whether even the longest wait has come.
func (sh *shortage) lasting() bool { return sh != nil && sh.delay == maxShortageDelay }

// progress makes the next wait a short one.
func (sh *shortage) progress() {
	if sh != nil {
		sh.delay = 0
	}
}

func (sh *shortage) stop() {
	if sh != nil {
		sh.timer.Stop()
	}
}

const logGap = 10 * time.Second

// A logLimiter keeps a fault that clients can repeat at will from flooding the log.
type logLimiter struct {
	burst   int // how many more than one may be logged in each gap
	until   instant
	logged  int
	skipped int
}

// log warns of err, which befell the kind of handle that has the address addr.
func (c *logLimiter) log(l *Loop, message, kind string, addr fmt.Stringer, err error) {
	if now := l.clock.real(); now >= c.until {
		c.until, c.logged = now.add(logGap), 0
	}
	if c.logged > c.burst {
		c.skipped++
		return
	}
	l.logger().Warn(message, kind, addr, "error", err, "unlogged", c.skipped)
	c.logged++
	c.skipped = 0
}
