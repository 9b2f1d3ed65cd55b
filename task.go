package evloop

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"time"

	"github.com/evloop/evloop/internal/cancellation"
	"github.com/evloop/evloop/internal/coroutine"
	"github.com/evloop/evloop/internal/inspect"
	"github.com/evloop/evloop/internal/queue"
)

const (
	deadlockAfter = 5 * time.Second
	// claimWithin is how long a task's error waits for another task to ask for it.
	claimWithin = time.Second
)

// Task is a function that runs on the loop as a coroutine. It takes turns with all
// other callbacks, so it uses loop state without locks, and it gives up its turn only
// inside the Await functions, its own waits, and those of [Chan] and [Stream.Conn].
//
// Like any callback it must not block in other ways. It must not wait or return while
// it has its goroutine locked to a thread, nor wait while it holds a mutex that other code
// on the loop takes. A loop that is stuck for 5 s while a task is suspended logs both stacks.
type Task struct {
	request
	loop *Loop
	ctx  cancellation.Scope
	fn   func(*Task) error
	done func(error)

	coroutine *coroutine.Coroutine // nil before it has begun and once it has finished
	step      func()               // resume, bound once

	asleep     bool // suspended, and no resumption is queued
	mustUnwind bool // the next resumption unwinds it
	unwinding  bool
	finished   bool
	starting   bool   // inside the start of an Await
	unclaimed  bool   // err is a failure that nobody has been given
	claimants  int    // calls of Wait and WaitAny in progress that name this task
	rank       uint64 // its place in the order of finishing
	err        error
	panicked   *PanicError

	giveUp      func(error) // see cancelWithTask
	spareResult any         // an *awaitResult of the type last awaited
	streak      streak

	timer   *Timer
	waiting queue.Node[*Task]
	waiters waitList  // tasks in Wait for this one
	streams []*Stream // whose Conn it was the first to use; its panic aborts them
}

// taskState is what a loop knows of its tasks.
type taskState struct {
	current    *Task
	woken      *Task // the last that wakeNext queued, until its turn
	guest      *Task // has its turn from another task, or has ended in such a turn; see park
	live       int
	finished   uint64
	coroutines coroutine.Cache

	unclaimed  []*Task // whose errors are about to be logged
	claimTimer *Timer

	// Whether the running goroutine is locked to its thread, as of run number checkedRun.
	checkedRun uint64
	locked     bool
}

// Async starts fn as a task, as soon as the current callback returns, and gives done,
// which may be nil, its result. The task keeps the loop alive until it returns. An error
// that neither done nor a waiting task gets goes to [Options.Logger], unless it is a cancellation.
//
// When ctx ends, the task's waits return ctx.Err(); if it has not begun, fn is never
// called. [Loop.Close] and the end of a shutdown unwind a suspended task as
// runtime.Goexit does: its deferred calls run, and done gets [ErrClosed].
// A panic is handled like a callback's, as a [*PanicError] with the task's stack.
//
// If Run's goroutine is locked to its thread, tasks run on other threads, though
// still one at a time. Make calls that need that thread from ordinary callbacks.
// Lock it before Run: Go ends the process if a callback locks it and leaves it so
// while tasks are taking turns.
func (l *Loop) Async(ctx context.Context, fn func(t *Task) error, done func(error)) *Task {
	require(fn != nil, "Async", "callback")
	t := &Task{loop: l, fn: fn, done: done}
	t.err = l.checkStart(ctx, "Async")
	t.ctx.Init(&l.requests.contexts, ctx)
	if t.err != nil {
		t.finished = true
		t.takeRank()
		t.ctx.End()
		failRequest(l, withoutResult(done), t.err)
		return t
	}
	l.requests.begin(t, site{"task", funcPC(fn)})
	l.watch(ctx, &t.request)
	t.step, t.asleep, t.waiting.Value = t.resume, true, t
	l.countTasks(+1)
	t.wakeNext()
	return t
}

// Context returns a context that ends with the one given to [Loop.Async], on
// [Task.Cancel] and [Loop.Close], and when the task returns.
func (t *Task) Context() context.Context { return &t.ctx }

// Loop returns the loop that the task runs on.
func (t *Task) Loop() *Loop { return t.loop }

// Cancel ends the task's context, and so cancels the tasks and requests that were started
// with it. The task's waits return [context.Canceled]; if it has not begun, it never does.
// Cancel does not wait for the task, and does nothing to one that has returned.
func (t *Task) Cancel() {
	t.loop.checkOwner("Task.Cancel")
	if !t.finished {
		t.cancel(context.Canceled)
	}
}

// Caller reports whether it is called from one of the loop's callbacks or tasks, and if
// from a task, which. Any goroutine may call it. It is for a library that must choose
// how to wait: a task suspends, another goroutine blocks, and a callback can do neither.
func (l *Loop) Caller() (t *Task, onLoop bool) { return l.runningTask(), l.onLoop() }

func (t *Task) mustBeCurrent(where string) {
	if t == nil || t.loop.runningTask() != t {
		require(t != nil, where, "task")
		panic("evloop: " + where + " called from outside its task")
	}
}

// runningTask returns the task whose goroutine calls it, or nil. Any goroutine may.
func (l *Loop) runningTask() *Task {
	if !l.onCoroutine() {
		return nil
	}
	return l.tasks.current
}

// cancellation returns why the task may not wait.
func (t *Task) cancellation() error {
	if !t.ctx.MayHaveEnded() { // it has if the task is unwinding
		return nil
	}
	return t.whyCancelled()
}

// whyCancelled is kept out of line, so that cancellation is inlined.
//
//go:noinline
func (t *Task) whyCancelled() error {
	if t.unwinding {
		return ErrClosed
	}
	return t.ctx.Err()
}

// wakeNext resumes the task when the current callback returns, as JavaScript does.
func (t *Task) wakeNext() {
	if t.asleep {
		t.asleep, t.loop.tasks.woken = false, t
		t.loop.queueContinuation(t.site.pc, t.step) // during Close a task wakes only once, to unwind
	}
}

// wakeSoon resumes the task from the pending queue. It is for code outside a callback.
func (t *Task) wakeSoon() {
	if t.asleep {
		t.asleep = false
		t.loop.enqueue((*taskWakeUp)(t))
	}
}

type taskWakeUp Task

func (w *taskWakeUp) run(l *Loop) { l.invoke(w.site.pc, w.step) }

func (t *Task) cancel(cause error) {
	if cause == ErrClosed { //nolint:errorlint // only the loop cancels with it
		t.mustUnwind = true
		t.wakeSoon()
	} else {
		t.wakeNext()
	}
	t.ctx.End()
}

// suspend runs in the coroutine, and returns when the task has been woken.
func (t *Task) suspend() {
	t.asleep = true
	t.park()
}

// pass lets the rest of the tick run.
func (t *Task) pass() {
	t.loop.enqueue((*taskWakeUp)(t))
	t.park()
}

// park gives up the task's turn. For as long as all that the loop would do next is resume a
// task, this one does that in its place, as the host. Between two tasks that wake each other
// that halves the switches.
//
// Each return after a switch is mispredicted, so the calls that lead to one are kept few.
func (t *Task) park() {
	tasks := &t.loop.tasks
	next := t.loop.takeWoken()
	for ; next != nil && next != t; next = t.loop.takeWoken() {
		tasks.guest = next
		next.coroutine.Resume()
		if !next.finished {
			tasks.guest = nil
		}
	}
	if next == nil {
		t.coroutine.Suspend()
	}
	t.takeLoop()
	if t.mustUnwind {
		t.unwinding = true
		runtime.Goexit() // unlike a panic, it cannot be recovered by a task that would then go on
	}
}

// takeWoken makes the next microtask's task the current one, if a host can give it its turn.
func (l *Loop) takeWoken() *Task {
	tasks := &l.tasks
	t := tasks.woken
	if t == nil || tasks.guest != nil || t.coroutine == nil || t.mustUnwind || !l.hasOnlyOneMicrotask() {
		return nil
	}
	l.dropMicrotask()
	tasks.woken, tasks.current = nil, t
	return t
}

// takeLoop begins each of the coroutine's turns.
func (t *Task) takeLoop() {
	t.loop.lendTo(t.coroutine.ID())
	if t.loop.observer != nil {
		t.loop.continueHere(&t.coroutine.Goroutine)
	}
}

// resume gives the task its turn. It is a callback.
func (t *Task) resume() {
	t.takeTurn()
	if guest := t.loop.tasks.guest; guest != nil {
		t.loop.tasks.guest = nil
		guest.takeTurn()
	}
}

func (t *Task) takeTurn() {
	tasks := &t.loop.tasks
	if tasks.woken == t {
		tasks.woken = nil
	}
	if t.coroutine == nil {
		t.unwinding = t.mustUnwind
		t.err = t.cancellation()
		if t.err != nil { // one that has not begun has nothing to unwind
			t.finished = true
			t.finish()
			return
		}
		t.coroutine = tasks.coroutines.Get((*taskBody)(t))
	}
	tasks.current = t
	defer func() { // also if the task's own Goexit ends the run
		tasks.current = nil
		if t.finished {
			t.finish()
		}
	}()
	if !t.mustUnwind && !t.loop.threadLocked() {
		t.coroutine.Resume()
		return
	}
	exited := t.coroutine.ResumeAside()
	if exited && !t.unwinding { // the Goexit that unwinds a task must not end the loop's goroutine
		runtime.Goexit()
	}
}

// threadLocked reports whether the running goroutine is locked to its thread. The
// runtime tells only in a stack trace, so the answer is kept for the run.
func (l *Loop) threadLocked() bool {
	if s := &l.tasks; s.checkedRun != l.runNumber() {
		s.checkedRun, s.locked = l.runNumber(), inspect.LockedToThread()
	}
	return l.tasks.locked
}

// taskBody is a Task as its coroutine sees it.
type taskBody Task

func (b *taskBody) Run() { (*Task)(b).body() }

func (t *Task) body() {
	t.takeLoop()
	returned := false
	defer func() { // not catch, which would take a stack trace of each task that is unwound
		t.finished = true
		t.loop.lendTo(0)
		v := recover()
		switch {
		case v != nil:
			t.panicked = newPanicError(v)
			t.err = t.panicked
		case t.unwinding:
			t.err = ErrClosed
		case !returned:
			t.err = newPanicError(nil)
		}
		if t.loop.tasks.guest == t { // a Goexit or a panic is for the loop, not for the host
			t.coroutine.Suspend()
		}
	}()
	t.loop.tagged(func() { t.err = t.fn(t) })
	returned = true
}

func (t *Task) finish() {
	l := t.loop
	l.requests.end(&t.request)
	t.takeRank()
	if t.coroutine != nil {
		l.tasks.coroutines.Put(t.coroutine, l.threadLocked())
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	t.waiters.wake((*Task).wakeNext)
	if t.done != nil {
		l.enqueue((*taskResult)(t))
	}
	t.ctx.End()
	t.unclaimed = t.done == nil && t.panicked == nil && isFailure(t.ctx.Parent(), t.err)
	t.logSoonIfUnclaimed()
	l.countTasks(-1)
	streams := t.streams
	t.fn, t.coroutine, t.streams = nil, nil, nil
	if t.panicked != nil {
		for _, s := range streams {
			s.abort(t.panicked)
		}
		if l.panicLeavesRun() { // a crash shows only the loop's stack
			l.logger().Error("evloop: task panicked", t.panicked.logArgs()...)
		}
		panic(t.panicked)
	}
}

func (t *Task) takeRank() {
	t.loop.tasks.finished++
	t.rank = t.loop.tasks.finished
}

// taskResult is a finished Task in the pending queue.
type taskResult Task

func (r *taskResult) run(l *Loop) {
	done := r.done
	r.done = nil
	l.invoke(funcPC(done), func() { done(r.err) })
}

func (l *Loop) countTasks(n int) {
	l.tasks.live += n
	l.heartbeat.Want(l.tasks.live > 0)
	if l.tasks.live == 0 { // nobody is left to wait
		l.logUnclaimedTasks()
	}
}

// logSoonIfUnclaimed gives other tasks a moment to ask for t's error, as one that starts
// several and then waits for each in turn will.
func (t *Task) logSoonIfUnclaimed() {
	if !t.unclaimed || t.claimants > 0 {
		return
	}
	s := &t.loop.tasks
	if s.claimTimer == nil {
		s.claimTimer = t.loop.newInternalTimer(realTimeTimer, t.loop.logUnclaimedTasks)
	}
	if len(s.unclaimed) == 0 {
		s.claimTimer.Reset(claimWithin)
	}
	s.unclaimed = append(s.unclaimed, t)
}

func (l *Loop) logUnclaimedTasks() {
	tasks := l.tasks.unclaimed
	if len(tasks) == 0 {
		return
	}
	l.tasks.unclaimed = nil
	l.tasks.claimTimer.Stop()
	for _, t := range tasks {
		if t.unclaimed && t.claimants == 0 {
			t.unclaimed = false
			l.logFailure(t.site, t.err)
		}
	}
}

// logDeadlock runs on another goroutine, when the loop has been stuck for deadlockAfter.
func (l *Loop) logDeadlock() {
	const mostTasksShown = 3
	var stuck string
	var suspended []string
	for _, stack := range l.stacks() {
		switch {
		case strings.Contains(stack, ".(*Task).park("):
			suspended = append(suspended, stack)
		case stuck == "" || strings.Contains(stack, ".(*Task).body("): // Run's goroutine only waits for a running task
			stuck = stack
		}
	}
	if len(suspended) > 0 {
		l.logStuck(slog.LevelError, "evloop: the loop is stuck while a task is suspended; if that task holds a lock which the loop needs, this is a deadlock",
			"after", deadlockAfter, "stuck", stuck, "tasks", len(suspended),
			"suspended", strings.Join(inspect.MostAlike(suspended, stuck, mostTasksShown), "\n\n"))
	}
}
