package cancellation

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/queue"
)

// Timeout is a [Scope] with a deadline, which passes when its owner calls Expire.
//
// Package context makes no context that can be given DeadlineExceeded by hand. So this one
// is a cancellable context that translates its error, and hides that context from children,
// which would get the error untranslated. They use AfterFunc instead.
type Timeout struct {
	inner    context.Context
	cancel   context.CancelFunc
	parent   context.Context
	deadline time.Time
	group    group
	outcome  atomic.Uint32

	mu       sync.Mutex
	children queue.List[func()]
	unrelay  func() bool
	relayed  sync.Once
}

// The outcome is settled once, so that Err never changes.
const (
	undecided = iota
	cancelled
	expired
)

// virtualDeadlineKey finds the nearest Timeout whose deadline is in virtual time.
type virtualDeadlineKey struct{}

// Init comes before any other method.
func (t *Timeout) Init(w *Watcher, parent context.Context, deadline time.Time) {
	t.parent, t.deadline, t.group.watcher = parent, deadline, w
	t.inner, t.cancel = context.WithCancel(parent)
	if earlier, ok := parent.Deadline(); ok && earlier.Before(deadline) {
		t.deadline = earlier
	}
}

// RealDeadline returns ctx's deadline, passing over those in virtual time. They mean
// nothing to code that compares them with the real clock.
func RealDeadline(ctx context.Context) (time.Time, bool) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return deadline, false
	}
	if t, isVirtual := ctx.Value(virtualDeadlineKey{}).(*Timeout); isVirtual && t.deadline.Equal(deadline) {
		return RealDeadline(t.parent)
	}
	return deadline, true
}

// Deadline is that of [context.Context].
func (t *Timeout) Deadline() (time.Time, bool) { return t.deadline, true }

// Done is that of [context.Context].
func (t *Timeout) Done() <-chan struct{} { return t.inner.Done() }

// Err is that of [context.Context].
func (t *Timeout) Err() error {
	err := t.inner.Err()
	if err == nil {
		return nil
	}
	t.outcome.CompareAndSwap(undecided, cancelled)
	if t.outcome.Load() == expired {
		return context.DeadlineExceeded
	}
	return err
}

// Value is that of [context.Context].
func (t *Timeout) Value(key any) any {
	if w := t.group.watcher; key == w || w.virtual && key == (virtualDeadlineKey{}) {
		return t
	}
	value := t.inner.Value(key)
	// Package context is asking. It may have inner, and so the cause, once their errors agree.
	if value == t.inner && (t.Err() == nil || t.outcome.Load() == expired) {
		return nil
	}
	return value
}

// AfterFunc is how package context has a child cancelled.
func (t *Timeout) AfterFunc(cancelChild func()) (stop func() bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inner.Err() != nil {
		return context.AfterFunc(t.inner, cancelChild) // the caller holds the child's lock
	}
	// The parent may end while the watcher is not running. Virtual time prefers a fixed order.
	if t.unrelay == nil && !t.group.watcher.virtual {
		t.unrelay = context.AfterFunc(t.inner, t.cancelChildren)
	}
	child := &queue.Node[func()]{Value: cancelChild}
	t.children.PushBack(child)
	return func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		waiting := t.children.Has(child)
		if waiting {
			t.children.Remove(child)
		}
		return waiting
	}
}

// Expire makes DeadlineExceeded the error, unless the context has ended. End must follow.
func (t *Timeout) Expire() {
	if t.inner.Err() == nil {
		t.outcome.CompareAndSwap(undecided, expired)
	}
}

// Cancel ends the context and its children, from any goroutine. End must follow.
func (t *Timeout) Cancel() {
	t.mu.Lock()
	if t.unrelay != nil {
		t.unrelay()
	}
	t.cancel()
	t.mu.Unlock()
	t.cancelChildren()
}

// End cancels the context, and then its subscribers.
func (t *Timeout) End() {
	t.Cancel()
	t.group.cancel(t)
}

// cancelChildren returns only when they have all been cancelled, even if the relay got there first.
func (t *Timeout) cancelChildren() {
	t.relayed.Do(func() {
		t.mu.Lock()
		children := slices.Collect(t.children.All())
		for t.children.Len() > 0 {
			t.children.Remove(t.children.Front())
		}
		t.mu.Unlock()
		for _, cancel := range children {
			cancel()
		}
	})
}

func (t *Timeout) subscribers() *group { return &t.group }
