package evloop

import (
	"unsafe"

	"github.com/evloop/evloop/internal/queue"
)

// callbackState is what surrounds each callback.
type callbackState struct {
	guarded    bool // callbacks go through guard
	queued     bool // ticks or microtasks may be waiting
	count      uint64
	ticks      queue.FIFO[callback]
	microtasks queue.FIFO[callback]
}

func (c *callbackState) waiting() bool { return c.ticks.Len() > 0 || c.microtasks.Len() > 0 }

// sites describes the ticks and microtasks, but not the continuations, whose work is listed elsewhere.
func (c *callbackState) sites() (sites []site) {
	for tick := range c.ticks.All() {
		sites = append(sites, site{"tick", tick.pc})
	}
	for microtask := range c.microtasks.All() {
		if !microtask.continues() {
			sites = append(sites, site{"microtask", microtask.pc})
		}
	}
	return sites
}

// A callback is fn, known to diagnostics as the code at pc.
type callback struct {
	pc uintptr
	fn func()
}

// continues reports whether c came from queueContinuation.
func (c callback) continues() bool { return c.pc != funcPC(c.fn) }

// A site tells people what a handle, hold or request is and whose code it runs.
type site struct {
	kind string
	pc   uintptr
}

// funcPC returns the code address of the function fn, or 0 for nil.
// A func value points at that address; reflect would read it at ten times the cost.
func funcPC[F any](fn F) uintptr {
	if code := *(**uintptr)(unsafe.Pointer(&fn)); code != nil {
		return *code
	}
	return 0
}

// call runs a user's callback, then the ticks and microtasks that it queued. Every
// callback goes through call or invoke, never nested, and with the library's state
// already consistent, because a panic may leave the run from here.
func (l *Loop) call(fn func()) { l.invoke(funcPC(fn), fn) }

// invoke is call for a callback of another type, whose code is at pc: run calls it
// with its arguments.
func (l *Loop) invoke(pc uintptr, run func()) {
	l.heartbeat.Beat()
	l.callbacks.count++
	if l.callbacks.guarded {
		l.guard(pc, run)
	} else {
		run()
	}
	if l.callbacks.queued {
		l.drain()
	}
}

// callbackNumber tells the running callback, with its ticks and microtasks, from all
// others. It is 0 outside a run.
func (l *Loop) callbackNumber() uint64 {
	if l.owner.Load() == 0 {
		return 0
	}
	return l.callbacks.count
}

// nothingBetweenCalls reports whether a callback that has just returned can be called
// again within the same invoke, with no one able to tell.
func (l *Loop) nothingBetweenCalls() bool { return !l.callbacks.queued && l.observer == nil }

// guard runs the callback at pc under the observer, and keeps its panic from leaving
// a loop that has OnPanic or is closing.
func (l *Loop) guard(pc uintptr, run func()) {
	if l.driver != nil {
		l.driver.beforeCallback(pc)
	}
	if o := l.observer; o != nil {
		defer o.leaveCallback(o.enterCallback(pc))
	}
	if l.panicLeavesRun() {
		run()
		return
	}
	defer func() { // not catch, since a Goexit is no panic here
		v := recover()
		if v != nil {
			l.handlePanic(newPanicError(v))
		}
	}()
	run()
}

// panicLeavesRun reports whether nothing will catch a callback's panic.
func (l *Loop) panicLeavesRun() bool { return l.opts.OnPanic == nil && l.isOpen() }

func (l *Loop) handlePanic(err *PanicError) {
	if l.opts.OnPanic != nil {
		l.opts.OnPanic(err)
		return
	}
	// Only Close guards without a handler: it has to finish, and its error is often ignored.
	l.logger().Error("evloop: callback panicked during Close", err.logArgs()...)
	if l.teardown.panicked == nil {
		l.teardown.panicked = err
	}
}

// NextTick queues fn to run as soon as the current callback returns, or on entry
// to the next run, like Node's process.nextTick. An endless chain starves the loop.
func (l *Loop) NextTick(fn func()) {
	l.queueBetween("NextTick", &l.callbacks.ticks, fn)
}

// Microtask is like [Loop.NextTick], but fn runs once the ticks are done. A tick
// that a microtask queues waits for all microtasks.
func (l *Loop) Microtask(fn func()) {
	l.queueBetween("Microtask", &l.callbacks.microtasks, fn)
}

func (l *Loop) queueBetween(where string, q *queue.FIFO[callback], fn func()) {
	require(fn != nil, where, "callback")
	if !l.isOwner() { // a call of checkOwner would be a tenth of a tick's cost
		l.checkOthers(where)
	}
	allowed := l.allowWork()
	if allowed {
		q.Push(callback{funcPC(fn), fn})
		l.callbacks.queued = true
	}
}

// queueContinuation queues the rest of work that has begun, as a microtask. Close does
// not count it against its allowance, so the caller must not make an endless chain.
func (l *Loop) queueContinuation(pc uintptr, fn func()) {
	l.callbacks.microtasks.Push(callback{pc, fn})
	l.callbacks.queued = true
}

// hasOnlyOneMicrotask reports whether that is all that waits for the running callback, and no
// observer would miss it if the callback did its work instead and called dropMicrotask.
func (l *Loop) hasOnlyOneMicrotask() bool {
	return l.callbacks.microtasks.Len() == 1 && l.callbacks.ticks.Len() == 0 && l.observer == nil
}

func (l *Loop) dropMicrotask() { l.callbacks.microtasks.Pop() }

// drain runs ticks, then microtasks, until both queues are empty.
func (l *Loop) drain() {
	l.heartbeat.Beat()
	c := &l.callbacks
	for c.waiting() {
		l.drainQueue(&c.ticks)
		l.drainQueue(&c.microtasks)
	}
	c.queued = false
}

func (l *Loop) drainQueue(q *queue.FIFO[callback]) {
	for q.Len() > 0 {
		next := q.Pop()
		if l.callbacks.guarded {
			l.guard(next.pc, next.fn)
		} else {
			next.fn()
		}
	}
}
