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
	require(fn != nil, where, "callback")
	h := &Hook{handle: l.newHandle(), fn: fn, list: list}
	h.node.Value = h
	h.Start()
	return h
}

// Start starts the hook, unless it is started or closed.
func (h *Hook) Start() {
	if !h.active && !h.defunct() {
		h.list.PushFront(&h.node)
		h.setActive(true)
		h.loop.census.hooks.Add(1)
	}
}

// Stop stops the hook. If it has not had its turn in this tick, it is skipped.
func (h *Hook) Stop() {
	if !h.active {
		return
	}
	if h.list.cursor == &h.node {
		h.list.cursor = h.node.Next()
	}
	h.list.Remove(&h.node)
	h.setActive(false)
	h.loop.census.hooks.Add(-1)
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
