// Package cancellation holds the contexts that a loop makes, and tells the loop's requests
// when a context ends. Package context can tell of that only from a new goroutine, at no
// fixed point; of its own contexts the loop knows at once.
package cancellation

import (
	"context"
	"sync/atomic"
)

// Lazy is context.WithCancel of the embedded parent, put off until somebody asks for Done,
// because most jobs and tasks never do and it would be most of their cost.
type Lazy struct {
	context.Context
	ended   atomic.Bool
	derived atomic.Pointer[derived]
}

type derived struct {
	context.Context
	cancel context.CancelFunc
}

// Done is that of [context.Context].
func (c *Lazy) Done() <-chan struct{} { return c.derive().Done() }

// Err is that of [context.Context].
func (c *Lazy) Err() error { return c.current().Err() }

// Value is that of [context.Context].
func (c *Lazy) Value(key any) any { return c.current().Value(key) }

// End cancels the context. Any goroutine may call it.
func (c *Lazy) End() {
	c.ended.Store(true)
	if d := c.derived.Load(); d != nil {
		d.cancel()
	}
}

// current returns the cheapest context that gives the right answers.
func (c *Lazy) current() context.Context {
	if c.ended.Load() || c.derived.Load() != nil {
		return c.derive()
	}
	return c.Context
}

func (c *Lazy) derive() context.Context {
	d := c.derived.Load()
	if d == nil {
		d = new(derived)
		d.Context, d.cancel = context.WithCancel(c.Context)
		first := c.derived.CompareAndSwap(nil, d)
		if !first {
			d.cancel()
			d = c.derived.Load()
		}
	}
	if c.ended.Load() {
		d.cancel()
	}
	return d.Context
}
