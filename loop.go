package evloop

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/mailbox"
	"github.com/evloop/evloop/internal/meter"
	"github.com/evloop/evloop/internal/queue"
)

// Loop is an event loop. Unless a method says "any goroutine", use a loop and its
// handles from its callbacks, or from one goroutine while it is not running.
type Loop struct {
	opts  Options
	clock clock

	running   atomic.Bool // Run or Close is in progress
	stopped   atomic.Bool
	runDone   <-chan struct{} // the Done channel of Run's context
	fault     error           // ends the run, which returns it
	runs      uint64          // counts them, Close included
	stage     stage
	teardown  teardown
	referents int // active, referenced handles and immediates

	// What each phase runs.
	pending              mailbox.Mailbox[pendingItem]
	idle, prepare, check hookList
	descriptors          descriptorTable
	poller               poller
	immediates           immediateQueue
	closing              closeQueue
	timers               timerHeap
	realTimers           timerHeap // the library's own waits, which ignore virtual time

	callbacks callbackState
	unflushed queue.FIFO[flusher]
	gathered  bool // unflushed may not be empty
	registry  registry
	requests  requestSet
	yielder   backoff.Yielder
	spinner   backoff.Spinner

	counts   counts
	handles  meter.Handles
	observer *observer // nil unless the options ask for one

	features
}

// counts are plain fields, since a tick costs about as much as a clock read or two locks.
// Other goroutines see them once they are published.
type counts struct {
	ticks     uint64
	events    uint64 // on descriptors
	publishAt uint64 // the tick that publishes if nothing else has by then
	sampler   meter.Sampler
}

// New returns a loop. Nil options mean the defaults. Call [Loop.Close] to release it.
func New(opts *Options) (*Loop, error) {
	l := new(Loop)
	if opts != nil {
		l.opts = *opts
	}
	if err := l.opts.applyDefaults(); err != nil {
		return nil, err
	}
	l.clock = clock{start: time.Now(), isVirtual: l.opts.VirtualTime}
	l.callbacks.guarded = l.opts.OnPanic != nil
	l.pending.Init(mailbox.Config{MaxPosts: l.opts.MaxPosts, ErrFull: ErrQueueFull, ErrClosed: ErrClosed, WakePoller: l.poller.wake})
	l.observe()
	if err := l.poller.open(); err != nil {
		return nil, fmt.Errorf("evloop: %w", err)
	}
	l.openFeatures()
	return l, nil
}

// Run runs the loop until it is out of work or stopped, and then returns nil, or
// until ctx ends, and then returns ctx.Err(). The tick in progress finishes first.
// Nothing is closed, so Run can be called again.
func (l *Loop) Run(ctx context.Context) error {
	require(ctx != nil, "Run", "context")
	if err := l.enter(); err != nil {
		return err
	}
	defer l.leave()
	l.runDone = ctx.Done()
	if l.runDone != nil {
		defer context.AfterFunc(ctx, l.pending.Wake)()
	}
	l.runQueued()
	if l.shouldTick() {
		l.runTimers()
		// As in libuv, a whole tick follows even if that pass fired the last timer.
		for alive := true; alive && !l.interrupted(); alive = l.Alive() {
			l.tick(true)
		}
	}
	return cmp.Or(l.fault, ctx.Err())
}

// RunOnce runs one tick. It sleeps until there is work, unless the tick began with some.
func (l *Loop) RunOnce() error { return l.runOne(true) }

// RunNoWait runs one tick and never sleeps.
func (l *Loop) RunNoWait() error { return l.runOne(false) }

func (l *Loop) runOne(wait bool) error {
	if err := l.enter(); err != nil {
		return err
	}
	defer l.leave()
	l.runQueued()
	if l.shouldTick() {
		l.tick(wait && !l.busy())
	}
	return l.fault
}

// Alive reports whether the loop has a reason to run: an active, referenced handle
// or immediate, a request, a hold, or a post or callback that it still owes.
func (l *Loop) Alive() bool {
	// Holds are read before the queue, since their owners post and then release.
	return l.expectsWork() || l.pending.Waiting() || l.closing.waiting()
}

// Now returns the time on the loop's clock, which is virtual if the loop was made so.
func (l *Loop) Now() time.Time {
	if l.clock.isVirtual {
		return l.clock.start.Add(time.Duration(l.clock.virtual))
	}
	return time.Now()
}

// Stop makes the run return once the tick in progress has finished. If the loop is
// not running, its next run returns at once. Any goroutine may call it.
func (l *Loop) Stop() {
	l.stopped.Store(true)
	l.pending.Wake()
}

// enter claims the loop for a run.
func (l *Loop) enter() error {
	claimed := l.running.CompareAndSwap(false, true)
	if !claimed {
		return ErrRunning
	}
	if !l.isOpen() {
		l.running.Store(false)
		return ErrClosed
	}
	l.runs++
	l.pending.SetActivity(meter.Busy, l.publish())
	return nil
}

// runQueued runs and sends what was queued before the run.
func (l *Loop) runQueued() {
	if !l.interrupted() {
		l.drain()
		l.flush()
	}
}

func (l *Loop) shouldTick() bool { return l.Alive() && !l.interrupted() }

// leave ends a run, also one that a panic cut short.
func (l *Loop) leave() {
	l.flush()
	if l.observer != nil {
		l.observer.leaveRun()
	}
	l.pending.SetActivity(meter.Stopped, l.publish())
	l.runDone, l.fault = nil, nil
	l.stopped.Store(false)
	l.running.Store(false)
}

// failRun ends the run after this tick with err, unless that is nil or an error came before.
func (l *Loop) failRun(err error) { l.fault = cmp.Or(l.fault, err) }

// runNumber tells the run or Close in progress from earlier ones.
func (l *Loop) runNumber() uint64 { return l.runs }

// interrupted reports whether the run has been told to end.
func (l *Loop) interrupted() bool {
	if l.runDone != nil {
		select {
		case <-l.runDone:
			return true
		default:
		}
	}
	return l.stopped.Load() || l.fault != nil
}

// ownsWork reports whether a handle or a request keeps the loop alive.
func (l *Loop) ownsWork() bool { return l.referents > 0 || l.requests.n > 0 }

// expectsWork reports whether there is anything to sleep for.
func (l *Loop) expectsWork() bool { return l.ownsWork() || l.pending.Held() }

// busy reports whether callbacks are ready to run that a sleep would delay.
func (l *Loop) busy() bool {
	return l.idle.Len() > 0 || l.immediates.referenced > 0 || l.pending.Waiting()
}

// hasUnfinishedWork reports whether there is a request, or a callback that is ready to run.
func (l *Loop) hasUnfinishedWork() bool {
	return l.requests.n > 0 || l.pending.Waiting() || l.closing.waiting() || l.immediates.referenced > 0
}

// workSites describes the referenced immediates and the requests.
func (l *Loop) workSites() (sites []site) {
	for im := range l.immediates.All() {
		if im.keepsAlive() {
			sites = append(sites, site{"immediate", funcPC(im.fn)})
		}
	}
	for owner := range l.requests.all() {
		sites = append(sites, owner.asRequest().site)
	}
	return sites
}

func (l *Loop) logger() *slog.Logger { return cmp.Or(l.opts.Logger, slog.Default()) }

// publish returns the counts, which the caller hands to the mailbox.
func (l *Loop) publish() mailbox.Counts {
	c := &l.counts
	c.publishAt = c.ticks + 1 + uint64(c.sampler.Skip())
	return mailbox.Counts{Ticks: c.ticks, Events: c.events, Requests: l.requests.n, Immediates: l.immediates.Len()}
}

func (l *Loop) countTick() {
	l.counts.ticks++
	if l.counts.ticks >= l.counts.publishAt {
		l.publishOverdue()
	}
}

func (l *Loop) publishOverdue() {
	l.counts.sampler.Sampled(time.Duration(l.clock.real()))
	l.pending.Publish(l.publish())
}
