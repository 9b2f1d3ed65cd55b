package evloop

import (
	"iter"

	"github.com/evloop/evloop/internal/meter"
	"github.com/evloop/evloop/internal/queue"
)

// Handle is the lifecycle shared by everything long-lived on a loop. Only this
// package implements it.
type Handle interface {
	// Close begins to close the handle. One that has output or operations in flight,
	// such as a stream or a file, finishes those before its close callback. Close
	// returns [ErrClosed] if closing has begun already, as it may have by itself.
	Close() error
	// OnClose sets the close callback, which runs once, in the close phase, after
	// every completion that the handle still owed. Its argument is nil for an
	// orderly close, and ErrClosed for an abort that has no other cause.
	OnClose(func(error))
	// Ref makes the handle keep the loop alive while it is active, as it does at first.
	Ref()
	// Unref lets the loop end while the handle is active.
	Unref()
	// Active reports whether the handle is started.
	Active() bool

	base() *handle
}

// A resource is a handle as the core sees it.
type resource interface {
	base() *handle
	// abort closes the handle at once. It runs no callback.
	abort(cause error)
	site() site
}

// handle is the state that every kind of Handle embeds.
type handle struct {
	loop    *Loop
	onClose func(error)
	owed    int32 // completions in the pending queue, which the close callback follows
	active  bool
	unref   bool
	closed  bool
	kind    meter.Kind // 0 unless the handle is counted
}

// newHandle returns an inactive handle, already closed if the loop is.
func (l *Loop) newHandle() handle { return handle{loop: l, closed: !l.allowWork()} }

func (h *handle) base() *handle { return h }

// defunct reports whether the handle or its loop is closed. Loop.Close cannot mark
// the timers and hooks that are not started, since it does not know them.
func (h *handle) defunct() bool { return h.closed || h.loop.isClosed() }

// OnClose sets the close callback. See [Handle].
func (h *handle) OnClose(fn func(error)) {
	h.loop.checkOwner("OnClose")
	require(fn != nil, "OnClose", "callback")
	h.onClose = fn
}

// Ref makes the handle keep the loop alive while it is active, as it does at first.
func (h *handle) Ref() {
	h.loop.checkOwner("Ref")
	h.setState(h.active, false)
}

// Unref lets the loop end while the handle is active.
func (h *handle) Unref() {
	h.loop.checkOwner("Unref")
	h.setState(h.active, true)
}

// Active reports whether the handle is started.
func (h *handle) Active() bool {
	h.loop.checkOwner("Active")
	return h.active
}

func (h *handle) setActive(active bool) { h.setState(active, h.unref) }

func (h *handle) setState(active, unref bool) {
	if h.active && !h.unref {
		h.loop.referents--
	}
	h.active, h.unref = active, unref
	if active && !unref {
		h.loop.referents++
	}
}

// later runs fn from the pending queue, ahead of the close callback.
func (h *handle) later(fn step) {
	h.owed++
	h.loop.enqueue(step(func() {
		h.owed--
		fn()
	}))
}

// finish marks the handle closed and schedules its close callback. The handle must
// already have released what it holds.
func (h *handle) finish(cause error) { h.finishThen(cause, nil) }

// finishThen is finish, and calls then, unless it is nil, straight after the close
// callback. So the close callback of a handle that then finishes comes later.
func (h *handle) finishThen(cause error, then func()) {
	h.closed = true
	h.setActive(false)
	if h.registered() {
		h.loop.registry.remove(h)
	}
	h.loop.closing.next = append(h.loop.closing.next, closeCall{h, cause, then})
}

// countHandle adds r to the statistics, once however often it is called, while the loop
// holds it by a descriptor or in its registry.
func countHandle(r resource) {
	if h := r.base(); h.kind == 0 {
		h.kind = h.loop.handles.Add(r.site().kind)
	}
}

func (h *handle) uncount() {
	if h.kind != 0 {
		h.loop.handles.Remove(h.kind)
		h.kind = 0
	}
}

// closeNow is Close for a handle that has nothing to wait for.
func closeNow(r resource) error {
	r.base().loop.checkOwner("Close")
	if r.base().defunct() {
		return ErrClosed
	}
	r.abort(nil)
	return nil
}

type closeCall struct {
	handle *handle
	cause  error
	then   func()
}

func (c closeCall) run(l *Loop) {
	if c.then != nil {
		defer c.then() // also when the callback's panic leaves the run
	}
	if fn := c.handle.onClose; fn != nil {
		c.handle.onClose = nil
		l.invoke(funcPC(fn), func() { fn(c.cause) })
	}
}

// closeQueue holds the close callbacks owed. Both slices are stacks.
type closeQueue struct {
	next, batch []closeCall
	blocked     int // in next, that were owed a completion and have seen no pending pass since
}

// maxIdleCloseCalls bounds what a burst of closes leaves allocated.
const maxIdleCloseCalls = 1024

func (q *closeQueue) waiting() bool { return len(q.next)+len(q.batch) > 0 }

// ready is waiting, but for the calls whose completions are still with another goroutine.
func (q *closeQueue) ready() bool { return len(q.next)+len(q.batch) > q.blocked }

func (q *closeQueue) sites() (sites []site) {
	for _, stack := range [...][]closeCall{q.batch, q.next} {
		for _, c := range stack {
			sites = append(sites, site{"close", funcPC(c.handle.onClose)})
		}
	}
	return sites
}

// runClosing runs the close callbacks, newest first. Those that they cause wait a tick.
func (l *Loop) runClosing() {
	if l.closing.waiting() {
		l.runClosingBatch()
	}
}

func (l *Loop) runClosingBatch() {
	l.enterPhase(PhaseClose)
	q := &l.closing
	if len(q.batch) == 0 { // otherwise a panic cut the last pass short
		q.batch, q.next, q.blocked = q.next, q.batch, 0
	}
	for last := len(q.batch) - 1; last >= 0; last-- {
		c := q.batch[last]
		q.batch[last] = closeCall{}
		q.batch = q.batch[:last]
		if c.handle.owed > 0 {
			q.next = append(q.next, c)
			q.blocked++
		} else {
			c.run(l)
		}
	}
	if cap(q.batch) > maxIdleCloseCalls {
		q.batch = nil
	}
}

// registry holds, oldest first, the open handles that the loop cannot reach through
// its timers, hooks or descriptors.
type registry struct {
	list  queue.List[resource]
	nodes map[*handle]*queue.Node[resource]
}

// registered reports whether h is in the registry. A flag would cost every timer a size class.
func (h *handle) registered() bool { return h.kind != 0 && h.loop.registry.nodes[h] != nil }

// add keeps r until its handle finishes.
func (g *registry) add(r resource) {
	if g.nodes == nil {
		g.nodes = make(map[*handle]*queue.Node[resource])
	}
	node := &queue.Node[resource]{Value: r}
	g.list.PushBack(node)
	g.nodes[r.base()] = node
	countHandle(r)
}

func (g *registry) remove(h *handle) {
	g.list.Remove(g.nodes[h])
	delete(g.nodes, h)
	h.uncount()
}

// resources yields each handle that the loop holds. They must not change meanwhile.
func (l *Loop) resources() iter.Seq[resource] {
	return func(yield func(resource) bool) {
		for r := range l.registry.list.All() {
			if !yield(r) {
				return
			}
		}
		for r := range l.descriptors.all() {
			if !r.base().registered() && !yield(r) {
				return
			}
		}
		for _, hooks := range [...]*hookList{&l.idle, &l.prepare, &l.check} {
			for h := range hooks.All() {
				if !yield(h) {
					return
				}
			}
		}
		for t := range l.timers.all() {
			if t.role == usersTimer && !yield(t) {
				return
			}
		}
	}
}
