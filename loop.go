package evloop

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/inspect"
	"github.com/evloop/evloop/internal/mailbox"
	"github.com/evloop/evloop/internal/meter"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/standin"
)

// Loop is an event loop. Unless a method says "any goroutine", use a loop and its
// handles from its callbacks, or from one goroutine while it is not running. A call
// from another goroutine while it runs panics, on amd64 and arm64.
type Loop struct {
	driver driver // nil unless the loop is simulated
	opts   Options
	clock  clock

	owner     atomic.Uintptr // the goroutine that is in Run or Close, or 0
	coroutine atomic.Uintptr // the last that the owner lent the loop to, or 0
	stopped   atomic.Bool
	finishing bool // this run must deliver what abortAll left owing, however much
	blocking  blockingWait
	runCtx    context.Context // Run's, or nil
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
	news                 mailbox.News[newsItem] // from endpoints that have no descriptor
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
	replies   backoff.Awaiter
	bubble    *standin.Waiter // nil unless the loop was made inside testing/synctest

	counts    counts
	handles   meter.Handles
	heartbeat inspect.Heartbeat
	observer  *observer // nil unless the options ask for one

	features
	locals map[reflect.Type]any // a *T under each T; see Local

	poller poller // last, since its buffer of events is larger than all the rest
}

// A driver runs a simulated loop, in place of Run and the poller.
type driver interface {
	// wake asks for a turn, from any goroutine; wakeInTurn from the simulation's own.
	wake()
	wakeInTurn()
	// beforeCallback may leave the turn by a panic.
	beforeCallback(pc uintptr)
	// checkPost returns why the caller may not post.
	checkPost() error
	// finishJobs stands in for Close's wait.
	finishJobs()
}

// blockingWait lets other goroutines end a wait that blocks the loop's.
type blockingWait struct {
	cancel    atomic.Pointer[context.CancelFunc] // of the wait in progress
	forbidden atomic.Bool                        // until the run ends
}

func (w *blockingWait) interrupt() {
	if cancel := w.cancel.Load(); cancel != nil {
		(*cancel)()
	}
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
	if standin.InBubble(l.clock.start) {
		l.bubble = standin.NewWaiter()
	} else if !l.clock.isVirtual {
		l.clock.isSystem, l.clock.sinceProcessStart = true, l.clock.start.Sub(processStart)
	}
	l.callbacks.guarded = l.opts.OnPanic != nil
	l.openQueues(l.wakePoller)
	l.requests.contexts.Init(l.opts.VirtualTime, l.postCancellation)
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
	l.runCtx, l.runDone = ctx, ctx.Done()
	if l.runDone != nil {
		defer context.AfterFunc(ctx, l.pending.Wake)()
	}
	l.tagged(func() {
		l.runQueued()
		if l.shouldTick() {
			l.runTimers()
			// As in libuv, a whole tick follows even if that pass fired the last timer.
			for alive := true; alive && !l.interrupted(); alive = l.ownsWork() || l.alive() { // the first spares a call
				l.tick(runDefault)
			}
		}
	})
	return cmp.Or(l.fault, ctx.Err())
}

// RunOnce runs one tick. It sleeps until there is work, unless the tick began with some.
func (l *Loop) RunOnce() error { return l.runOne(runOnce) }

// RunNoWait runs one tick and never sleeps.
func (l *Loop) RunNoWait() error { return l.runOne(runNoWait) }

func (l *Loop) runOne(mode runMode) error {
	if err := l.enter(); err != nil {
		return err
	}
	defer l.leave()
	l.tagged(func() {
		l.runQueued()
		if l.shouldTick() {
			l.tick(mode)
		}
	})
	return l.fault
}

// Alive reports whether the loop has a reason to run: an active, referenced handle
// or immediate, a request, a hold, output to send, or a post or callback that it still owes.
func (l *Loop) Alive() bool {
	l.checkOwner("Alive")
	return l.alive()
}

// Now returns the time on the loop's clock, which is virtual if the loop was made so.
func (l *Loop) Now() time.Time {
	if l.clock.isVirtual {
		l.checkOwner("Now")
		return l.clock.start.Add(time.Duration(l.clock.virtual))
	}
	if l.clock.simulated != nil {
		return l.clock.start.Add(l.clock.uptime())
	}
	return time.Now()
}

// Logger returns [Options.Logger], or its default. Any goroutine may call it.
func (l *Loop) Logger() *slog.Logger { return l.logger() }

// Stop makes the run return once the tick in progress has finished. If the loop is
// not running, its next run returns at once. Any goroutine may call it.
func (l *Loop) Stop() {
	l.stopped.Store(true)
	l.blocking.interrupt()
	l.pending.Wake()
}

// Local returns l's own variable of type T, which is zero at first. With an unexported
// type, a package keeps state for each loop, such as buffers or one timer for all its
// connections, without a global table.
func Local[T any](l *Loop) *T {
	l.checkOwner("Local")
	key := reflect.TypeFor[T]()
	v, ok := l.locals[key].(*T)
	if !ok {
		if l.locals == nil {
			l.locals = make(map[reflect.Type]any)
		}
		v = new(T)
		l.locals[key] = v
	}
	return v
}

// openQueues is the part of New that a simulated loop shares.
func (l *Loop) openQueues(wakePoller func()) {
	l.pending.Init(mailbox.Config{MaxPosts: l.opts.MaxPosts, ErrFull: ErrQueueFull, ErrClosed: ErrClosed, WakePoller: wakePoller})
	l.observe()
}

// enter claims the loop for a run.
func (l *Loop) enter() error {
	if l.driver != nil {
		return errSimulated("running a host's loop")
	}
	claimed := l.owner.CompareAndSwap(0, goid.Current())
	if !claimed {
		return ErrRunning
	}
	if !l.isOpen() {
		l.owner.Store(0)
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

func (l *Loop) shouldTick() bool { return l.alive() && !l.interrupted() }

// leave ends a run, also one that a panic cut short.
func (l *Loop) leave() {
	l.flush()
	if l.observer != nil {
		l.observer.leaveRun()
	}
	l.pending.SetActivity(meter.Stopped, l.publish())
	l.runCtx, l.runDone, l.fault, l.finishing = nil, nil, nil, false
	l.blocking.forbidden.Store(false)
	l.stopped.Store(false)
	l.owner.Store(0)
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

// interruptible is for a call that has to block the loop's goroutine. The channel closes on
// Stop, interruptWaits or the end of Run's context, and is closed already during Close.
func (l *Loop) interruptible() (stop <-chan struct{}, release func()) {
	parent := l.runCtx
	if parent == nil {
		parent = context.Background()
	}
	ctx, cancel := context.WithCancel(parent)
	// Either the check sees a flag, or the goroutine that sets it sees cancel.
	l.blocking.cancel.Store(&cancel)
	if l.stopped.Load() || l.blocking.forbidden.Load() || !l.isOpen() {
		cancel()
	}
	return ctx.Done(), func() {
		l.blocking.cancel.Store(nil)
		cancel()
	}
}

// interruptWaits ends the interruptible wait in progress, and those of the rest of the
// run. Any goroutine may call it.
func (l *Loop) interruptWaits() {
	l.blocking.forbidden.Store(true)
	l.blocking.interrupt()
}

// checkOwner panics if the loop is running and the method called where is used from
// another goroutine. It does nothing where goroutines are slow to tell apart.
func (l *Loop) checkOwner(where string) {
	if !l.isOwner() {
		l.checkOthers(where)
	}
}

// isOwner is the quick part of checkOwner, and is inlined.
func (l *Loop) isOwner() bool {
	if !goid.Fast {
		return l.driver == nil
	}
	return l.owner.Load() == goid.Current()
}

// checkOthers also lets an iterator pass, since a callback may be pulling from it.
func (l *Loop) checkOthers(where string) {
	if l.driver != nil {
		l.driver.wake() // a call between turns may give it work
	}
	if goid.Fast && l.owner.Load() != 0 && !l.onCoroutine() && !inspect.InUntaggedCoroutine() {
		panic("evloop: " + where + " called from another goroutine while the loop is running; hand the call to Loop.Post")
	}
}

// onLoop reports whether the caller is inside Run or Close.
func (l *Loop) onLoop() bool {
	owner := l.owner.Load()
	return owner != 0 && (owner == goid.Current() || l.onCoroutine())
}

// runsElsewhere reports whether another goroutine is inside Run or Close.
func (l *Loop) runsElsewhere() bool { return l.owner.Load() != 0 && !l.onLoop() }

// onCoroutine reports whether the caller is the coroutine that has the loop.
func (l *Loop) onCoroutine() bool { return l.coroutine.Load() == goid.Current() }

// lendTo lets the coroutine id use the loop. That need not be undone when it suspends
// itself, since it can then call nothing; but 0 must follow its end, as IDs are reused.
func (l *Loop) lendTo(id goid.ID) {
	if l.coroutine.Load() != id {
		l.coroutine.Store(id)
	}
}

// tagged runs fn so that stacks finds its goroutine.
func (l *Loop) tagged(fn func()) { inspect.Tagged(uintptr(unsafe.Pointer(l)), fn) }

// stacks returns those of the goroutines that run the loop's code. Any goroutine may call it.
func (l *Loop) stacks() []string { return inspect.TaggedStacks(uintptr(unsafe.Pointer(l))) }

// working reports whether the loop is in Run or Close, and awake. Any goroutine may call it.
func (l *Loop) working() bool { return l.owner.Load() != 0 && !l.pending.Asleep() }

func (l *Loop) alive() bool {
	// Holds are read before the queue, since their owners post and then release.
	return l.expectsWork() || l.pending.Waiting() || l.closing.waiting() || l.gathered || l.callbacks.waiting()
}

// ownsWork reports whether a handle or a request keeps the loop alive.
func (l *Loop) ownsWork() bool { return l.referents > 0 || l.requests.Len() > 0 }

// expectsWork reports whether there is anything to sleep for.
func (l *Loop) expectsWork() bool { return l.ownsWork() || l.pending.Held() }

// busy reports whether callbacks are ready to run that a sleep would delay.
func (l *Loop) busy() bool {
	return l.idle.Len() > 0 || l.immediates.referenced > 0 || l.pending.Waiting()
}

// hasUnfinishedWork reports whether there is a request, or a callback that is ready to run.
func (l *Loop) hasUnfinishedWork() bool {
	return l.requests.Len() > 0 || l.pending.Waiting() || l.closing.waiting() || l.immediates.referenced > 0
}

// workSites describes the referenced immediates and the requests.
func (l *Loop) workSites() (sites []site) {
	for im := range l.immediates.All() {
		if im.keepsAlive() {
			sites = append(sites, site{"immediate", funcPC(im.fn)})
		}
	}
	for owner := range l.requests.All() {
		sites = append(sites, owner.asRequest().site)
	}
	return sites
}

func (l *Loop) logger() *slog.Logger { return cmp.Or(l.opts.Logger, slog.Default()) }

// publish returns the counts, which the caller hands to the mailbox.
func (l *Loop) publish() mailbox.Counts {
	c := &l.counts
	c.publishAt = c.ticks + 1 + uint64(c.sampler.Skip())
	return mailbox.Counts{Ticks: c.ticks, Events: c.events, Requests: l.requests.Len(), Immediates: l.immediates.Len()}
}

func (l *Loop) countTick() {
	l.counts.ticks++
	if l.counts.ticks >= l.counts.publishAt {
		l.publishOverdue()
	}
}

func (l *Loop) publishOverdue() {
	l.counts.sampler.Sampled(l.clock.uptime())
	l.pending.TryPublish(l.publish())
}
