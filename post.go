package evloop

import (
	"context"
	"runtime"
	"sync/atomic"
)

// passLimit bounds a pass of the pending queue, so that a flood leaves room for timers
// and I/O. It is a count and not a time, so that the order of callbacks can be repeated.
const passLimit = 1024

// A pendingItem is a post or a completion.
type pendingItem interface {
	// run is called on the loop, outside any callback.
	run(l *Loop)
}

// step is library code to run from the pending queue. It wraps the users' callbacks
// that it runs in call or invoke.
type step func()

func (s step) run(*Loop) { s() }

type post func()

func (p post) run(l *Loop) {
	l.pending.BeginPost()
	l.call(p)
}

// urgentStep is a step that may get two turns, and takes the first.
type urgentStep struct{ fn func() }

func (u *urgentStep) run(*Loop) {
	if fn := u.fn; fn != nil {
		u.fn = nil
		fn()
	}
}

// awaitedPost is the post of a Call.
type awaitedPost struct {
	ctx     context.Context
	fn      func()
	claimed atomic.Bool // by the loop to run fn, or by the caller to withdraw it
	done    chan struct{}
	err     error
}

func (c *awaitedPost) run(l *Loop) {
	l.pending.BeginPost()
	claimed := c.ctx.Err() == nil && c.claimed.CompareAndSwap(false, true)
	if !claimed {
		return
	}
	l.invoke(funcPC(c.fn), func() {
		catch(c.fn, func(panicked *PanicError) {
			if panicked != nil {
				c.err = panicked
			}
			close(c.done)
		})
	})
}

// Post queues fn to run on the loop. Any goroutine may call it, and it never blocks.
// Unless it returns [ErrQueueFull] or [ErrClosed], fn keeps the loop alive and runs
// exactly once, in its sender's order, at the latest inside [Loop.Close].
func (l *Loop) Post(fn func()) error {
	require(fn != nil, "Post", "callback")
	if l.driver != nil {
		if err := l.driver.checkPost(); err != nil {
			return err
		}
	}
	return l.pending.Post(post(fn))
}

// Call posts fn and waits for it to return. Any goroutine may call it. From one of the
// loop's own callbacks or tasks, which would wait for itself, it returns an error.
//
// If Call returns ctx.Err(), fn has not run and never will. Once fn has begun, Call
// waits for it. A panic in fn is returned as a [*PanicError].
func (l *Loop) Call(ctx context.Context, fn func()) error {
	require(ctx != nil, "Call", "context")
	require(fn != nil, "Call", "callback")
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.onLoop() {
		return errCallOnLoop
	}
	if l.driver != nil {
		return errSimulated("Call")
	}
	c := &awaitedPost{ctx: ctx, fn: fn, done: make(chan struct{})}
	if err := l.pending.Post(c); err != nil {
		return err
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		withdrawn := c.claimed.CompareAndSwap(false, true)
		if withdrawn {
			return ctx.Err()
		}
		<-c.done
	}
	return c.err
}

// Hold keeps the loop alive until release is called, for example while other
// goroutines may still post. Any goroutine may call either, and release more than once.
func (l *Loop) Hold() (release func()) {
	var caller [1]uintptr
	runtime.Callers(2, caller[:])
	return l.pending.Hold(caller[0] - 1)
}

// postUnlessClosing queues an item that Close makes needless, from any goroutine.
func (l *Loop) postUnlessClosing(item pendingItem) { l.pending.SendIfOpen(item) }

// postUrgent is postUnlessClosing for a step that must not wait behind a flood. It keeps
// its turn if that comes within a pass, and otherwise runs at the end of the pass.
func (l *Loop) postUrgent(fn func()) { l.pending.SendUrgent(&urgentStep{fn}) }

// enqueue queues a completion, from any goroutine. It is never refused, since what
// it completes was counted against a limit when it started.
func (l *Loop) enqueue(item pendingItem) { l.pending.Send(item) }

// enqueueOnce queues item unless *queued says that it is waiting already. The item
// clears the flag when it runs.
func (l *Loop) enqueueOnce(queued *bool, item pendingItem) {
	if !*queued {
		*queued = true
		l.enqueue(item)
	}
}

// runPending runs up to limit of the items that were queued when it began, or of those
// that the last pass left, and returns what remains of limit.
func (l *Loop) runPending(limit int) int {
	l.enterPhase(PhasePending)
	l.closing.blocked = 0
	batch := l.pending.Batch()
	if batch.Len() == 0 {
		l.pending.Refill(l.publish())
	}
	for limit > 0 && batch.Len() > 0 {
		item := batch.Pop()
		if !l.finishing || isPost(item) {
			limit--
		}
		item.run(l)
	}
	if limit == 0 {
		for _, item := range l.pending.Urgent() {
			item.run(l)
		}
	}
	return limit
}

func isPost(item pendingItem) bool {
	switch item.(type) {
	case post, *awaitedPost:
		return true
	}
	return false
}

// pendingSites describes the holds, and what is queued.
func (l *Loop) pendingSites() (sites []site) {
	holds, items := l.pending.Contents()
	for _, pc := range holds {
		sites = append(sites, site{"hold", pc})
	}
	for _, item := range items {
		switch item := item.(type) {
		case post:
			sites = append(sites, site{"post", funcPC(item)})
		case *awaitedPost:
			sites = append(sites, site{"post", funcPC(item.fn)})
		case *urgentStep:
			if item.fn != nil {
				sites = append(sites, site{kind: "completion"})
			}
		case requestOwner:
			if r := item.asRequest(); !r.inFlight() { // otherwise it is listed as a request
				sites = append(sites, r.site)
			}
		default:
			sites = append(sites, site{kind: "completion"})
		}
	}
	return sites
}
