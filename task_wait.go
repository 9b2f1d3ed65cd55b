package evloop

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/evloop/evloop/internal/queue"
)

// maxStreak is a count and not a time, so that the order of callbacks can be repeated.
const maxStreak = 256

var errNoTasks = errors.New("evloop: WaitAny was given no tasks")

// Await starts a request and suspends t until it completes. Start must pass on the
// context, which is t's, and done:
//
//	s, err := evloop.Await(t, func(ctx context.Context, done func(*evloop.Stream, error)) {
//		l.Dial(ctx, "tcp", address, done)
//	})
//
// Await always waits for done, so that no result is lost: cancelling the task cancels
// the request, which then reports. So does a [Stream.Flush] that start calls, although it
// takes no context. A start that waits for anything else uses [Loop.OnCancel]. Done must be
// called on the loop, and only its first call counts.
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

// AwaitGo runs work as [Go] does, with the task's context, and suspends t until it returns.
func AwaitGo[T any](t *Task, work func(context.Context) (T, error)) (T, error) {
	return awaitJob(t, noLane, "AwaitGo", work)
}

// AwaitSubmit is [AwaitGo] for the work of [Submit].
func AwaitSubmit[T any](t *Task, work func(context.Context) (T, error)) (T, error) {
	return awaitJob(t, laneBlocking, "AwaitSubmit", work)
}

// AwaitCompute is [AwaitGo] for the work of [Compute].
func AwaitCompute[T any](t *Task, work func(context.Context) (T, error)) (T, error) {
	return awaitJob(t, laneCompute, "AwaitCompute", work)
}

func awaitJob[T any](t *Task, kind laneKind, where string, work func(context.Context) (T, error)) (T, error) {
	at := jobSite(where, work, nil)
	t.mustBeCurrent(where)
	return Await(t, func(ctx context.Context, done func(T, error)) { startJob(ctx, t.loop, kind, at, work, done) })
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
	others = slices.Clone(others) // as in WaitAny
	t.claim("Wait", others)
	defer unclaim(others) // also when t is unwound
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

// WaitAny suspends the task until one of the others has returned, and returns its index and
// its result. Of several that have returned already, it is the one that did so first. The
// rest go on. If t is cancelled first, or there are no tasks, the index is -1.
func (t *Task) WaitAny(tasks ...*Task) (int, error) {
	tasks = slices.Clone(tasks) // other tasks may change the caller's while this one waits
	t.claim("WaitAny", tasks)
	defer unclaim(tasks)
	if len(tasks) == 0 {
		return -1, errNoTasks
	}
	for {
		if first := firstFinished(tasks); first >= 0 {
			tasks[first].unclaimed = false
			return first, tasks[first].err
		}
		if err := t.cancellation(); err != nil {
			return -1, err
		}
		t.waitForOneOf(tasks)
	}
}

// firstFinished returns an index, or -1.
func firstFinished(tasks []*Task) int {
	first := -1
	for i, t := range tasks {
		if t.finished && (first < 0 || t.rank < tasks[first].rank) {
			first = i
		}
	}
	return first
}

func (t *Task) waitForOneOf(others []*Task) {
	places := make([]queue.Node[*Task], len(others))
	for i, other := range others {
		places[i].Value = t
		other.waiters.PushBack(&places[i])
	}
	defer func() {
		for i, other := range others {
			other.waiters.leave(&places[i])
		}
	}()
	t.suspend()
}

// claim begins a wait for the others, whose errors stay out of the log until unclaim.
func (t *Task) claim(where string, others []*Task) {
	t.mustBeCurrent(where)
	for _, other := range others {
		require(other != nil, where, "task")
		if other == t || other.loop != t.loop {
			panic("evloop: " + where + ": a task can wait only for other tasks of its own loop")
		}
	}
	for _, other := range others {
		other.claimants++
	}
}

func unclaim(tasks []*Task) {
	for _, t := range tasks {
		t.claimants--
		t.logSoonIfUnclaimed()
	}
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
	defer list.leave(&t.waiting)
	t.suspend()
	return nil
}

// leave takes a place out of the list, unless wake has.
func (w *waitList) leave(place *queue.Node[*Task]) {
	if w.Has(place) {
		w.Remove(place)
	}
}

// wake empties the list, waking each task in the given way.
func (w *waitList) wake(how func(*Task)) {
	for w.Len() > 0 {
		node := w.Front()
		w.Remove(node)
		how(node.Value)
	}
}

// Chan is a channel between the tasks of one loop. It is like Go's, but waiting suspends the
// task and not the loop, and ends when the task is cancelled. Values and waiting tasks are
// served in order. A call that returns an error has sent or taken nothing.
type Chan[T any] struct {
	loop     *Loop
	capacity int
	closed   bool
	values   queue.Ring[T]

	senders, receivers queue.List[*chanWaiter[T]]
	spare              *chanWaiter[T]
}

// chanWaiter is a task that waits in Send or Recv.
type chanWaiter[T any] struct {
	place  queue.Node[*chanWaiter[T]]
	task   *Task
	value  T
	served bool // the value has changed hands
}

// NewChan returns a channel for l's tasks, in which up to capacity values can wait. With a
// capacity of 0, a value passes only from a sender straight to a receiver.
func NewChan[T any](l *Loop, capacity int) *Chan[T] {
	require(l != nil, "NewChan", "loop")
	if capacity < 0 {
		panic("evloop: NewChan: negative capacity")
	}
	return &Chan[T]{loop: l, capacity: capacity}
}

// Send sends v, suspending t until there is room or a receiver. It returns [ErrClosed] if the
// channel closes first. In a cancelled task it returns the context's error, even if there is room.
func (c *Chan[T]) Send(t *Task, v T) error {
	if err := c.enter(t, "Chan.Send"); err != nil {
		return err
	}
	sent := c.put(v)
	if sent {
		return nil
	}
	w := c.join(&c.senders, t, v)
	for !w.served && c.mayServe(t) {
		t.suspend()
	}
	_, err := c.leave(&c.senders, w, ErrClosed)
	return err
}

// Recv returns the next value, suspending t until there is one, or [io.EOF] once the channel
// is closed and empty. In a cancelled task it returns the context's error, even if there is a value.
func (c *Chan[T]) Recv(t *Task) (T, error) {
	if err := c.enter(t, "Chan.Recv"); err != nil {
		var zero T
		return zero, err
	}
	v, ok := c.take()
	if ok {
		return v, nil
	}
	w := c.join(&c.receivers, t, v)
	for !w.served && c.mayServe(t) {
		t.suspend()
	}
	return c.leave(&c.receivers, w, io.EOF)
}

// TrySend sends v if that needs no wait and the channel is open, and reports whether it did.
// A callback may call it too.
func (c *Chan[T]) TrySend(v T) bool {
	c.loop.checkOwner("Chan.TrySend")
	return c.put(v)
}

// TryRecv returns the next value if that needs no wait, and reports whether it did. A
// callback may call it too.
func (c *Chan[T]) TryRecv() (T, bool) {
	c.loop.checkOwner("Chan.TryRecv")
	return c.take()
}

// Close ends the waits in progress and refuses further values. Those in the channel can
// still be received. Closing again does nothing.
func (c *Chan[T]) Close() {
	c.loop.checkOwner("Chan.Close")
	c.closed = true
	for w := range c.senders.All() {
		w.task.wakeNext()
	}
	for w := range c.receivers.All() {
		w.task.wakeNext()
	}
}

// enter returns why t may not use the channel.
func (c *Chan[T]) enter(t *Task, where string) error {
	if t == nil || !c.loop.onCoroutine() || c.loop.tasks.current != t {
		t.mustBeCurrent(where)
		panic("evloop: " + where + " called by a task of another loop")
	}
	return t.cancellation()
}

func (c *Chan[T]) put(v T) bool {
	receiver := c.serve(&c.receivers)
	if receiver != nil {
		receiver.value = v
		return true
	}
	if c.closed || c.values.Len() == c.capacity {
		return false
	}
	c.values.Push(v)
	return true
}

func (c *Chan[T]) take() (v T, ok bool) {
	var sender *chanWaiter[T]
	if c.senders.Len() > 0 {
		sender = c.serve(&c.senders)
	}
	switch {
	case c.values.Len() > 0:
		v = c.values.Pop()
		if sender != nil {
			c.values.Push(sender.value)
		}
		return v, true
	case sender != nil:
		return sender.value, true
	}
	return v, false
}

// serve wakes and returns the first waiter whose task has not been cancelled, or nil.
func (c *Chan[T]) serve(waiters *queue.List[*chanWaiter[T]]) *chanWaiter[T] {
	for waiters.Len() > 0 && !c.closed {
		w := waiters.Front().Value
		waiters.Remove(&w.place)
		w.task.wakeNext()
		if w.task.cancellation() == nil {
			w.served = true
			return w
		}
	}
	return nil
}

// join queues t with v. If t is unwound it stays there, and serve passes over it.
func (c *Chan[T]) join(waiters *queue.List[*chanWaiter[T]], t *Task, v T) *chanWaiter[T] {
	var w *chanWaiter[T]
	w, c.spare = c.spare, nil
	if w == nil {
		w = new(chanWaiter[T])
		w.place.Value = w
	}
	w.task, w.value, w.served = t, v, false
	waiters.PushBack(&w.place)
	return w
}

func (c *Chan[T]) mayServe(t *Task) bool { return !c.closed && t.cancellation() == nil }

// leave ends a wait, and returns the value that w has if it was served.
func (c *Chan[T]) leave(waiters *queue.List[*chanWaiter[T]], w *chanWaiter[T], errClosed error) (T, error) {
	var zero T
	t, v := w.task, w.value
	w.task, w.value, c.spare = nil, zero, w
	if w.served {
		t.passAfterStreak()
		return v, nil
	}
	if waiters.Has(&w.place) {
		waiters.Remove(&w.place)
	}
	return zero, cmp.Or(t.cancellation(), errClosed)
}

// streak counts a task's turns within one callback's microtasks.
type streak struct {
	callback uint64
	turns    int
}

// passAfterStreak keeps tasks that wake each other for ever from starving timers and I/O.
func (t *Task) passAfterStreak() {
	if now := t.loop.callbackNumber(); t.streak.callback != now {
		t.streak = streak{callback: now}
	}
	t.streak.turns++
	if t.streak.turns == maxStreak {
		t.pass()
	}
}
