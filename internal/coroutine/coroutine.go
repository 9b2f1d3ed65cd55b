// Package coroutine runs functions that can suspend themselves, on goroutines that it
// reuses: a new one costs several times as much, most of it in growing its stack.
package coroutine

import (
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/inspect"
)

// A Coroutine runs one body after another. Go ends the process if it is resumed under other
// thread locking than it began with, so only goroutines that are not locked switch to it.
type Coroutine struct {
	// Goroutine is for the user to fill in, since that is slow. It lasts from body to body.
	Goroutine inspect.Goroutine

	id    goid.ID
	body  Body // nil once it has returned
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
}

// A Body is what a coroutine runs. It must not panic, and a Goexit ends the coroutine.
type Body interface{ Run() }

func newCoroutine(body Body) *Coroutine {
	c := &Coroutine{body: body}
	c.next = func() (struct{}, bool) { // Get's caller may be locked, but Resume's is not
		c.next, c.stop = pull(c.serve)
		return c.next()
	}
	return c
}

// ID returns the coroutine's goroutine, once a body has begun.
func (c *Coroutine) ID() goid.ID { return c.id }

// Resume runs the body until it suspends itself or ends. A Goexit passes on to the caller,
// which must not be locked to its thread.
func (c *Coroutine) Resume() { c.next() }

// ResumeAside is Resume from a new goroutine, which is slower but suits any caller. It
// reports a Goexit instead of passing it on.
func (c *Coroutine) ResumeAside() (exited bool) { return aside(c.Resume) }

// Suspend is called by the body, and returns at the next Resume.
func (c *Coroutine) Suspend() { c.yield(struct{}{}) }

func (c *Coroutine) serve(yield func(struct{}) bool) {
	c.id, c.yield = goid.Current(), yield
	for wanted := true; wanted; wanted = yield(struct{}{}) {
		c.body.Run()
		c.body = nil
	}
}

// aside calls fn on a new goroutine, and reports whether that ended in a Goexit.
func aside(fn func()) (exited bool) {
	ended := make(chan struct{})
	exited = true
	go func() {
		defer close(ended)
		fn()
		exited = false
	}()
	<-ended
	return exited
}
