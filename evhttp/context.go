package evhttp

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/evloop/evloop"
)

// requestContext is a request's context. Most handlers never wait for it, so its channel
// is made on demand. Under OnLoop it stands for the task's context, so that the loop acts on
// its end in the same tick.
type requestContext struct {
	endpoint *endpoint
	task     *evloop.Task

	mu     sync.Mutex
	ended  bool
	inner  context.Context
	cancel context.CancelFunc
}

type taskKey struct{}

// TaskOf returns the task in which r's handler runs, or nil unless [Options.OnLoop] is set.
// The task is cancelled when the client leaves, and when the handler returns. It is found
// through r's context, so it also works on a copy of r with a context derived from that.
func TaskOf(r *http.Request) *evloop.Task {
	t, _ := r.Context().Value(taskKey{}).(*evloop.Task)
	return t
}

func (c *requestContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *requestContext) Done() <-chan struct{} { return c.basis(true).Done() }

func (c *requestContext) Err() error { return c.basis(false).Err() }

func (c *requestContext) Value(key any) any {
	switch key {
	case taskKey{}:
		return c.task
	case http.ServerContextKey:
		return c.endpoint.srv.settings
	case http.LocalAddrContextKey:
		return c.endpoint.local
	}
	return c.basis(false).Value(key) // after Done, package context finds a parent's list of children this way
}

func (c *requestContext) String() string { return "evhttp request" }

// basis returns a context in the same state as c. Only a lasting one is sure to end with it.
func (c *requestContext) basis(lasting bool) context.Context {
	if c.task != nil {
		return c.task.Context()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		return c.inner
	}
	if !lasting && !c.ended {
		return context.Background()
	}
	c.inner, c.cancel = context.WithCancel(context.Background())
	if c.ended {
		c.cancel()
	}
	return c.inner
}

// end cancels the context. With a task it must be called on the loop.
func (c *requestContext) end() {
	if c.task != nil {
		c.task.Cancel()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if c.cancel != nil {
		c.cancel()
	}
}
