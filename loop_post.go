package evloop

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/queue"
)

// A pendingItem is a post or a completion.
type pendingItem interface {
	// run is called on the loop, outside any callback.
	run(l *Loop)
}

// pendingQueue is the one door into the loop. Senders add to inbox; the loop swaps
// it with batch and runs that without the lock, so a post may post.
type pendingQueue struct {
	batch      queue.FIFO[pendingItem]
	batchPosts atomic.Int64 // posts in batch that have not begun
	holdCount  atomic.Int64
	filled     atomic.Bool // inbox is not empty
	bell       chan struct{}

	_ cpu.CacheLinePad // senders write what follows

	mu         backoff.Mutex
	inbox      queue.FIFO[pendingItem]
	inboxPosts int
	postsTaken int // batchPosts at the last swap: a bound that spares senders the loop's cache line
	sleeper    sleeper
	refusing   bool
	holds      queue.List[site]
	meter      meter

	_ cpu.CacheLinePad
}

func (q *pendingQueue) waiting() bool { return q.filled.Load() || q.batch.Len() > 0 }

// pushAndUnlock releases the lock that the caller holds.
func (l *Loop) pushAndUnlock(item pendingItem) {
	q := &l.pending
	if q.inbox.Push(item); q.inbox.Len() > 1 { // the first has woken the loop
		q.mu.Unlock()
		return
	}
	q.filled.Store(true)
	l.unlockAndWake()
}

// runPending runs what was queued when it began.
func (l *Loop) runPending() {
	l.enterPhase(PhasePending)
	q := &l.pending
	if q.batch.Len() == 0 { // otherwise a panic cut the last pass short
		q.mu.Lock()
		q.batch, q.inbox = q.inbox, q.batch
		q.postsTaken, q.inboxPosts = q.inboxPosts, 0
		q.batchPosts.Store(int64(q.postsTaken))
		q.filled.Store(false)
		l.counts.events += uint64(q.batch.Len())
		l.publish()
		q.mu.Unlock()
	}
	for q.batch.Len() > 0 {
		q.batch.Pop().run(l)
	}
}

// enqueue queues a completion, from any goroutine. It is never refused, since what
// it completes was counted against a limit when it started.
func (l *Loop) enqueue(item pendingItem) {
	l.pending.mu.Lock()
	l.pushAndUnlock(item)
}

// enqueueOnce queues item unless *queued says that it is waiting already. The item
// clears the flag when it runs.
func (l *Loop) enqueueOnce(queued *bool, item pendingItem) {
	if !*queued {
		*queued = true
		l.enqueue(item)
	}
}

// step is library code to run from the pending queue. It wraps the users' callbacks
// that it runs in call or invoke.
type step func()

func (s step) run(*Loop) { s() }

type post func()

func (p post) run(l *Loop) {
	l.pending.batchPosts.Add(-1)
	l.call(p)
}

// Post queues fn to run on the loop. Any goroutine may call it, and it never blocks.
// Unless it returns [ErrQueueFull] or [ErrClosed], fn keeps the loop alive and runs
// exactly once, in its sender's order, at the latest inside [Loop.Close].
func (l *Loop) Post(fn func()) error {
	require(fn != nil, "Post", "callback")
	return l.post(post(fn))
}

// post queues an item that counts itself out of batchPosts when it runs.
func (l *Loop) post(item pendingItem) error {
	q := &l.pending
	q.mu.Lock()
	if q.refusing {
		q.mu.Unlock()
		return ErrClosed
	}
	if room := l.opts.MaxPosts - q.inboxPosts; q.postsTaken >= room && q.batchPosts.Load() >= int64(room) {
		q.mu.Unlock()
		return ErrQueueFull
	}
	q.inboxPosts++
	l.pushAndUnlock(item)
	return nil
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
	if err := l.post(c); err != nil {
		return err
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		if c.claimed.CompareAndSwap(false, true) {
			return ctx.Err()
		}
		<-c.done
	}
	return c.err
}

type awaitedPost struct {
	ctx     context.Context
	fn      func()
	claimed atomic.Bool // by the loop to run fn, or by the caller to withdraw it
	done    chan struct{}
	err     error
}

func (c *awaitedPost) run(l *Loop) {
	l.pending.batchPosts.Add(-1)
	if c.ctx.Err() != nil || !c.claimed.CompareAndSwap(false, true) {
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

// Hold keeps the loop alive until release is called, for example while other
// goroutines may still post. Any goroutine may call either, and release more than once.
func (l *Loop) Hold() (release func()) {
	var caller [1]uintptr
	runtime.Callers(2, caller[:])
	hold := &queue.Node[site]{Value: site{kind: "hold", pc: caller[0] - 1}}

	q := &l.pending
	q.mu.Lock()
	if !q.refusing {
		q.holds.PushBack(hold)
		q.holdCount.Add(1)
	}
	q.mu.Unlock()
	return func() {
		q.mu.Lock()
		if q.holds.Has(hold) {
			q.holds.Remove(hold)
			q.holdCount.Add(-1)
		}
		l.unlockAndWake()
	}
}

// refusePosts shuts the door: only completions get in from now on.
func (q *pendingQueue) refusePosts() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusing = true
	for q.holds.Len() > 0 {
		q.holds.Remove(q.holds.Front())
	}
	q.holdCount.Store(0)
}
