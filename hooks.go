package evloop

import "github.com/evloop/evloop/internal/queue"

// Hook calls a function once per tick, in the idle, prepare or check phase. Within
// a phase the hook started last runs first, and one started during its own phase
// waits for the next tick. A hook that is not started needs no Close.
type Hook struct {
	handle
	fn   func()
	list *hookList
	node queue.Node[*Hook]
}

// hookList is the started hooks of one phase, newest first.
type hookList struct {
	queue.List[*Hook]
	cursor *queue.Node[*Hook] // the next to run in the pass in progress
}

// NewIdle returns a started hook for the idle phase. While it is started the loop does not sleep.
func (l *Loop) NewIdle(fn func()) *Hook { return l.newHook("NewIdle", &l.idle, fn) }

// NewPrepare returns a started hook that runs just before the loop polls.
func (l *Loop) NewPrepare(fn func()) *Hook { return l.newHook("NewPrepare", &l.prepare, fn) }

// NewCheck returns a started hook that runs after the loop has polled.
func (l *Loop) NewCheck(fn func()) *Hook { return l.newHook("NewCheck", &l.check, fn) }

func (l *Loop) newHook(where string, list *hookList, fn func()) *Hook {
	l.checkOwner(where)
	require(fn != nil, where, "callback")
	h := &Hook{handle: l.newHandle(), fn: fn, list: list}
	h.node.Value = h
	h.Start()
	return h
}

// Start starts the hook, unless it is started or closed.
func (h *Hook) Start() {
	h.loop.checkOwner("Hook.Start")
	if !h.active && !h.defunct() {
		h.list.PushFront(&h.node)
		h.setActive(true)
		h.loop.handles.AddHooks(1)
	}
}

// Stop stops the hook. If it has not had its turn in this tick, it is skipped.
func (h *Hook) Stop() {
	h.loop.checkOwner("Hook.Stop")
	if !h.active {
		return
	}
	if h.list.cursor == &h.node {
		h.list.cursor = h.node.Next()
	}
	h.list.Remove(&h.node)
	h.setActive(false)
	h.loop.handles.AddHooks(-1)
}

// Close stops the hook for good. See [Handle].
func (h *Hook) Close() error { return closeNow(h) }

func (h *Hook) abort(cause error) {
	h.Stop()
	h.finish(cause)
}

func (h *Hook) site() site { return site{"hook", funcPC(h.fn)} }

func (l *Loop) runHooks(phase Phase, list *hookList) {
	if list.Len() > 0 {
		l.runHookList(phase, list)
	}
}

func (l *Loop) runHookList(phase Phase, list *hookList) {
	l.enterPhase(phase)
	for list.cursor = list.Front(); list.cursor != nil; {
		h := list.cursor.Value
		list.cursor = h.node.Next()
		l.call(h.fn)
	}
}

// Immediate is a callback queued for the check phase.
type Immediate struct {
	loop  *Loop
	fn    func() // nil once run or stopped
	unref bool
}

type immediateQueue struct {
	queue.FIFO[*Immediate]
	referenced int
}

// Immediate queues fn for the check phase, after the check hooks, like Node's
// setImmediate. Immediates run in the order queued; one queued by another waits
// for the next tick.
func (l *Loop) Immediate(fn func()) *Immediate {
	if !l.isOwner() { // as in queueBetween, this spares a call
		l.checkOthers("Immediate")
	}
	require(fn != nil, "Immediate", "callback")
	if !l.isOpen() {
		return &Immediate{loop: l}
	}
	im := &Immediate{loop: l, fn: fn}
	l.countImmediates(+1)
	l.immediates.Push(im)
	return im
}

// Stop cancels the call and reports whether it was still to come.
func (im *Immediate) Stop() bool {
	im.loop.checkOwner("Immediate.Stop")
	return im.take() != nil
}

// Ref undoes Unref.
func (im *Immediate) Ref() {
	im.loop.checkOwner("Immediate.Ref")
	im.setUnref(false)
}

// Unref lets the loop sleep or end with the call still to come.
func (im *Immediate) Unref() {
	im.loop.checkOwner("Immediate.Unref")
	im.setUnref(true)
}

// take returns the callback if it was still to come, which it now is not.
func (im *Immediate) take() func() {
	fn := im.fn
	im.count(-1)
	im.fn = nil
	return fn
}

func (im *Immediate) setUnref(unref bool) {
	im.count(-1)
	im.unref = unref
	im.count(+1)
}

func (im *Immediate) keepsAlive() bool { return im.fn != nil && !im.unref }

// count adds n to the loop's counts, if im is one that they include.
func (im *Immediate) count(n int) {
	if im.keepsAlive() {
		im.loop.countImmediates(n)
	}
}

func (l *Loop) countImmediates(n int) {
	l.referents += n
	l.immediates.referenced += n
}

func (l *Loop) runImmediates() {
	for range l.immediates.Len() {
		fn := l.immediates.Pop().take()
		if fn != nil {
			l.enterPhase(PhaseCheck)
			l.call(fn)
		}
	}
}

func (q *immediateQueue) dropAll() {
	for q.Len() > 0 {
		q.Pop().take()
	}
}
