package cancellation

import (
	"context"
	"time"
)

// maxLazyDepth bounds the chain of parents that Err has to ask.
const maxLazyDepth = 8

// Scope is a context that its watcher's goroutine ends. That goroutine must also end it
// when the parent ends.
type Scope struct {
	lazy    Lazy
	group   group
	depth   uint8 // of scopes directly above, modulo maxLazyDepth
	exposed bool  // it has ended, or a context above it can without the watcher knowing at once
}

// Init comes before any other method.
func (s *Scope) Init(w *Watcher, parent context.Context) {
	s.lazy.Context, s.group.watcher = parent, w
	above, ok := parent.(*Scope)
	if !ok {
		s.exposed = parent.Done() != nil
		return
	}
	s.exposed = above.exposed || above.group.watcher != w
	s.depth = (above.depth + 1) % maxLazyDepth
	if s.depth == 0 {
		s.lazy.derive()
	}
}

// Parent returns the context given to Init.
func (s *Scope) Parent() context.Context { return s.lazy.Context }

// MayHaveEnded is for the watcher's goroutine. False spares it a call of Err.
func (s *Scope) MayHaveEnded() bool { return s.exposed }

// Deadline is that of [context.Context].
func (s *Scope) Deadline() (time.Time, bool) { return s.lazy.Deadline() }

// Done is that of [context.Context].
func (s *Scope) Done() <-chan struct{} { return s.lazy.Done() }

// Err is that of [context.Context].
func (s *Scope) Err() error { return s.lazy.Err() }

// Value is that of [context.Context].
func (s *Scope) Value(key any) any {
	if key == s.group.watcher {
		return s
	}
	return s.lazy.Value(key)
}

// End cancels the context, and then its subscribers.
func (s *Scope) End() {
	s.exposed = true
	s.lazy.End()
	s.group.cancel(s)
}

func (s *Scope) subscribers() *group { return &s.group }
