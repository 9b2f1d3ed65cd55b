package evloop

import (
	"context"
	"iter"
	"log/slog"
	"runtime"
	"strings"
	"time"

	"github.com/evloop/evloop/internal/goid"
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
// inside [Await], its own methods and those of [Stream.Conn].
//
// Like any callback it must not block in other ways. It must not wait or return while
// it has its goroutine locked to a thread, nor wait while it holds a mutex that other code
// on the loop takes. A loop that is stuck for 5 s while a task is suspended logs both stacks.
type Task struct {
	request
	loop *Loop
	ctx  jobContext
	fn   func(*Task) error
	done func(error)

	next  func() (struct{}, bool) // switches to the coroutine; nil until it has begun
	yield func(struct{}) bool     // switches back
	step  func()                  // resume, bound once

	id        goid.ID           // of the coroutine, once it has begun
	goroutine inspect.Goroutine // the coroutine's, for the watchdog

	asleep     bool // suspended, and no resumption is queued
	mustUnwind bool // the next resumption unwinds it
	unwinding  bool
	finished   bool
	starting   bool // inside the start of an Await
	unclaimed  bool // err is a failure that nobody has been given
	claimants  int  // calls of Wait in progress that name this task
	err        error
	panicked   *PanicError

	giveUp      func(error) // see cancelWithTask
	spareResult any         // an *awaitResult of the type last awaited

	timer   *Timer
	waiting queue.Node[*Task]
	waiters waitList  // tasks in Wait for this one
	streams []*Stream // whose Conn it was the first to use; its panic aborts them
}

// taskState is what a loop knows of its tasks.
type taskState struct {
	current *Task
	live    int

	unclaimed  []*Task // whose errors are about to be logged
	claimTimer *Timer

	// Whether the running goroutine is locked to its thread, as of run number checkedRun.
	checkedRun uint64
	locked     bool
}

// Async starts fn as a task, as soon as the current callback returns, and gives done,
// which may be nil, its result. The task keeps the loop alive until it returns. An error
// that neither done nor [Task.Wait] gets goes to [Options.Logger], unless it is a cancellation.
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
	t.ctx.Context = ctx
	t.err = l.checkStart(ctx, "Async")
	if t.err != nil {
		t.finished = true
		t.ctx.end()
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

// Await starts a request and suspends t until it completes. Start must pass on the
// context, which is t's, and done:
//
//	s, err := evloop.Await(t, func(ctx context.Context, done func(*evloop.Stream, error)) {
//		l.Dial(ctx, "tcp", address, done)
//	})
//
// Await always waits for done, so that no result is lost: cancelling the task cancels
// the request, which then reports. So does a [Stream.Flush] that start calls, although it
// takes no context. Done must be called on the loop, and only its first call counts.
func Await[T any](t *Task, start func(ctx context.Context, done func(T, error))) (T, error) {
	require(start != nil, "Await", "callback")
	t.mustBeCurrent("Await")
	if t.unwinding {
		var zero T
		return zero, ErrClosed
	}
	r, ok := t.spareResult.(*awaitResult[T])
	t.spareResult = nil
	if !ok {
		r = &awaitResult[T]{task: t}
	}
	round := r.round
	t.starting = true
	start(&t.ctx, func(value T, err error) {
		if r.round == round {
			r.value, r.err, r.round = value, err, round+1
			r.task.wakeNext()
		}
	})
	t.starting = false
	for r.round == round {
		t.giveUpIfCancelled()
		t.suspend()
	}
	t.giveUp = nil
	value, err := r.value, r.err
	*r = awaitResult[T]{task: t, round: r.round}
	t.spareResult = r
	return value, err
}

// awaitResult is where Await's done leaves its arguments. The task reuses it, and the
// round keeps an earlier done from completing a later Await.
type awaitResult[T any] struct {
	task  *Task
	round uint64
	value T
	err   error
}

// Await is the function [Await] for a request that has no result but its error, such
// as [Loop.WriteFile].
func (t *Task) Await(start func(ctx context.Context, done func(error))) error {
	require(start != nil, "Await", "callback")
	_, err := Await(t, func(ctx context.Context, done func(struct{}, error)) {
		start(ctx, func(err error) { done(struct{}{}, err) })
	})
	return err
}

// Context returns a context that ends with the one given to [Loop.Async], on
// [Loop.Close], and when the task returns.
func (t *Task) Context() context.Context { return &t.ctx }

// Sleep suspends the task for d on the loop's clock, unless it is cancelled first.
// With d of 0 it lets the rest of the tick run.
func (t *Task) Sleep(d time.Duration) error {
	t.mustBeCurrent("Sleep")
	if err := t.cancellation(); err != nil {
		return err
	}
	t.alarm().Reset(d)
	for t.timer.active && t.cancellation() == nil {
		t.suspend()
	}
	t.timer.Stop()
	return t.cancellation()
}

// Wait suspends the task until the others have all returned, unless it is cancelled
// first. It returns the first error among their results, in the order given.
func (t *Task) Wait(others ...*Task) error {
	t.mustBeCurrent("Wait")
	for _, other := range others {
		require(other != nil, "Wait", "task")
		if other == t || other.loop != t.loop {
			panic("evloop: Wait: a task can wait only for other tasks of its own loop")
		}
	}
	for _, other := range others {
		other.claimants++
	}
	defer func() { // also when t is unwound
		for _, other := range others {
			other.claimants--
			other.logSoonIfUnclaimed()
		}
	}()
	for _, other := range others {
		for !other.finished {
			if err := t.waitIn(&other.waiters, never); err != nil {
				return err
			}
		}
	}
	for _, other := range others {
		if other.err != nil {
			other.unclaimed = false
			return other.err
		}
	}
	return nil
}

func (t *Task) mustBeCurrent(where string) {
	require(t != nil, where, "task")
	if t.loop.runningTask() != t {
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

// cancelWithTask is for a request that may never end and takes no context. If a task's
// Await is starting it, the task's cancellation calls done early. The request itself goes
// on, and must report to the function returned.
func (l *Loop) cancelWithTask(where string, done func(error)) func(error) {
	t := l.tasks.current
	if t == nil || !t.starting || done == nil {
		return done
	}
	reported := false
	report := func(err error) {
		if reported {
			l.logUnclaimed(site{where, funcPC(done)}, err)
			return
		}
		reported = true
		done(err)
	}
	earlier := t.giveUp
	t.giveUp = func(err error) {
		if earlier != nil {
			earlier(err)
		}
		failRequest(l, withoutResult(report), err)
	}
	return report
}

func (t *Task) giveUpIfCancelled() {
	if t.giveUp == nil {
		return
	}
	if err := t.cancellation(); err != nil {
		t.giveUp(err)
		t.giveUp = nil
	}
}

// cancellation returns why the task may not wait.
func (t *Task) cancellation() error {
	if t.unwinding {
		return ErrClosed
	}
	return t.ctx.Context.Err()
}

func (t *Task) alarm() *Timer {
	if t.timer == nil {
		t.timer = t.loop.newInternalTimer(internalTimer, t.wakeNext)
	}
	return t.timer
}

// waitList is the tasks that wait for one condition. They test it again on waking.
type waitList struct{ queue.List[*Task] }

// waitIn suspends t until list is woken, the deadline passes or t is cancelled.
func (t *Task) waitIn(list *waitList, deadline instant) error {
	if err := t.cancellation(); err != nil {
		return err
	}
	if deadline != never {
		t.alarm().Reset(time.Duration(deadline - t.loop.clock.now()))
		defer t.timer.Stop()
	}
	list.PushBack(&t.waiting)
	defer func() {
		if list.Has(&t.waiting) {
			list.Remove(&t.waiting)
		}
	}()
	t.suspend()
	return nil
}

// wake empties the list, waking each task in the given way.
func (w *waitList) wake(how func(*Task)) {
	for w.Len() > 0 {
		node := w.Front()
		w.Remove(node)
		how(node.Value)
	}
}

// wakeNext resumes the task when the current callback returns, as JavaScript does.
func (t *Task) wakeNext() {
	if t.asleep {
		t.asleep = false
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
	t.mustUnwind = t.mustUnwind || cause == ErrClosed //nolint:errorlint // only the loop cancels with it
	t.ctx.end()
	t.wakeSoon()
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

func (t *Task) park() {
	t.yield(struct{}{})
	t.loop.lendTo(t.id)
	t.loop.continueHere(&t.goroutine)
	if t.mustUnwind {
		t.unwinding = true
		runtime.Goexit() // unlike a panic, it cannot be recovered by a task that would then go on
	}
}

// resume gives the task its turn. It is a callback.
func (t *Task) resume() {
	tasks := &t.loop.tasks
	if t.next == nil { // one that has not begun has nothing to unwind
		t.unwinding = t.mustUnwind
		t.err = t.cancellation()
		t.finished = t.err != nil
	}
	tasks.current = t
	defer func() { // also if the task's own Goexit ends the run
		tasks.current = nil
		if t.finished {
			t.finish()
		}
	}()
	switch {
	case t.finished:
	case t.mustUnwind || t.loop.threadLocked():
		t.switchFromNewGoroutine()
	default:
		t.switchTo()
	}
}

func (t *Task) switchTo() {
	if t.next == nil {
		t.next, _ = iter.Pull(t.body) // it always runs to its end, so stop is not needed
	}
	t.next()
}

// switchFromNewGoroutine keeps two things from the loop's goroutine. One is the
// Goexit that unwinds a task, which iter.Pull passes on to its caller. The other is
// thread locking: Go ends the process if a coroutine is resumed under other locking
// than it was made under, and a later Run or Close may well differ from this one.
func (t *Task) switchFromNewGoroutine() {
	returned, ended := false, make(chan struct{})
	go func() {
		defer close(ended)
		t.switchTo()
		returned = true
	}()
	<-ended
	if !returned && !t.unwinding {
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

// body is the coroutine.
func (t *Task) body(yield func(struct{}) bool) {
	t.yield, t.id = yield, goid.Current()
	t.loop.lendTo(t.id)
	t.loop.continueHere(&t.goroutine)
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
	}()
	t.loop.tagged(func() { t.err = t.fn(t) })
	returned = true
}

func (t *Task) finish() {
	l := t.loop
	l.requests.end(&t.request)
	t.ctx.end()
	if t.timer != nil {
		t.timer.Stop()
	}
	t.waiters.wake((*Task).wakeNext)
	if done := t.done; done != nil {
		l.enqueue(step(func() { l.invoke(funcPC(done), func() { done(t.err) }) }))
	}
	t.unclaimed = t.done == nil && t.panicked == nil && isFailure(t.ctx.Context, t.err)
	t.logSoonIfUnclaimed()
	l.countTasks(-1)
	streams := t.streams
	t.fn, t.done, t.next, t.yield, t.streams = nil, nil, nil, nil, nil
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
