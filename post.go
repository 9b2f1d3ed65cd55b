package evloop

import (
	"context"
	"runtime"
	"sync/atomic"
)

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
	return l.pending.Post(post(fn))
}

// Call posts fn and waits for it to return. Any goroutine may call it except the
// loop's own, which would wait for itself.
//
// If Call returns ctx.Err(), fn has not run and never will. Once fn has begun, Call
// waits for it. A panic in fn is returned as a [*PanicError].
func (l *Loop) Call(ctx context.Context, fn func()) error {
	require(ctx != nil, "Call", "context")
	require(fn != nil, "Call", "callback")
	if err := ctx.Err(); err != nil {
		return err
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

// runPending runs what was queued when it began, or the rest of a pass that a panic cut short.
func (l *Loop) runPending() {
	l.enterPhase(PhasePending)
	batch := l.pending.Take(l.publish())
	for batch.Len() > 0 {
		batch.Pop().run(l)
	}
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
