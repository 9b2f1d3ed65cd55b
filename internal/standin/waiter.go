// Package standin takes the place of the system's poller where a loop cannot use one: on
// the portable back end, which has no descriptors to watch, in a testing/synctest bubble,
// and in the build that runs the kqueue back end against a model.
package standin

import "time"

// A Waiter sleeps on a channel and a runtime timer, which a bubble counts as durably blocked.
type Waiter struct {
	bell  chan struct{}
	timer *time.Timer
}

// NewWaiter returns a waiter that belongs to the caller's bubble, if there is one.
func NewWaiter() *Waiter { return &Waiter{bell: make(chan struct{}, 1)} }

// Sleep blocks until Wake is called, or for the timeout if that is not negative.
func (w *Waiter) Sleep(timeout time.Duration) {
	switch {
	case timeout < 0:
		<-w.bell
		return
	case w.timer == nil:
		w.timer = time.NewTimer(timeout)
	default:
		w.timer.Reset(timeout)
	}
	select {
	case <-w.bell:
		w.timer.Stop()
	case <-w.timer.C:
	}
}

// Wake ends the sleep in progress, or else the next one. Any goroutine may call it.
func (w *Waiter) Wake() {
	select {
	case w.bell <- struct{}{}:
	default:
	}
}

// InBubble reports whether now was read inside a bubble, whose clock alone has no
// monotonic reading for Round to strip.
func InBubble(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal ignores that reading
