// Package portshare distributes the connections of one listening socket among several
// workers, round robin, and takes them back from a worker that stalls.
//
// SO_REUSEPORT would save that hop, but it does not balance on macOS, and it resets the
// clients that are queued for a worker that dies.
package portshare

import (
	"slices"
	"sync"
	"time"

	"github.com/evloop/evloop/internal/queue"
)

const (
	// maxQueued is how many connections can wait for one worker. It is generous, so that
	// a burst is spread evenly even though some workers are slower to get a processor.
	maxQueued = 512
	// A worker that takes none of its connections between two checks loses them to the others.
	checkInterval = 250 * time.Millisecond
)

// A Port stands between an acceptor and its workers. Any goroutine may call its methods
// and theirs. The functions given to New and Join run under its lock, and must only
// queue the news.
type Port[C any] struct {
	resume func()

	mu      sync.Mutex
	workers []*Worker[C]
	next    int
	backlog queue.FIFO[C] // what no worker can take yet
	check   *time.Timer   // nil unless a check for stalls is due
}

// New returns a port with no workers. It calls resume when it stops being full.
func New[C any](resume func()) *Port[C] { return &Port[C]{resume: resume} }

// Join adds a worker, which is open. Notify is called when it has connections to take,
// and then not again until it has taken them all or called EndTurn.
func (p *Port[C]) Join(notify func()) *Worker[C] {
	w := &Worker[C]{port: p, notify: notify, open: true}
	p.update(func() { p.workers = append(p.workers, w) })
	return w
}

// Push gives the port a connection that the acceptor has accepted.
func (p *Port[C]) Push(conn C) {
	p.update(func() { p.backlog.Push(conn) })
}

// Full reports whether the acceptor should pause, because no worker can take a connection.
// In the kernel's queue a client can still be served by another process.
func (p *Port[C]) Full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.full()
}

// Close returns the connections that nobody took. The acceptor must have stopped, and
// every worker have left.
func (p *Port[C]) Close() []C {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.check != nil {
		p.check.Stop()
	}
	left := slices.Collect(p.backlog.All())
	p.backlog = queue.FIFO[C]{}
	return left
}

// update runs change under the lock, then assigns what it can of the backlog.
func (p *Port[C]) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasFull := p.full()
	change()
	for p.backlog.Len() > 0 {
		w := p.nextAvailable()
		if w == nil {
			return
		}
		w.assign(p.backlog.Pop())
	}
	if wasFull && !p.full() {
		p.resume()
	}
}

func (p *Port[C]) full() bool { return !slices.ContainsFunc(p.workers, (*Worker[C]).available) }

func (p *Port[C]) nextAvailable() *Worker[C] {
	for range p.workers {
		w := p.workers[p.next%len(p.workers)]
		p.next = (p.next + 1) % len(p.workers)
		if w.available() {
			return w
		}
	}
	return nil
}

func (p *Port[C]) scheduleCheck() {
	if p.check == nil {
		p.check = time.AfterFunc(checkInterval, func() { p.update(p.checkForStalls) })
	}
}

// checkForStalls recurs for as long as connections wait for a worker.
func (p *Port[C]) checkForStalls() {
	p.check = nil
	for _, w := range p.workers {
		switch {
		case w.queue.Len() == 0:
		case w.overdue:
			w.stalled = true
			w.requeue()
		default:
			w.overdue = true
			p.scheduleCheck()
		}
	}
}

// A Worker is one taker of a port's connections.
type Worker[C any] struct {
	port   *Port[C]
	notify func()

	// The port's lock guards these.
	queue   queue.FIFO[C]
	open    bool
	overdue bool // it has taken none since the last check found some
	stalled bool // nor by the next, so it is passed over until it ends a turn
}

// Take returns the worker's next connection, if it has one.
func (w *Worker[C]) Take() (conn C, ok bool) {
	w.port.update(func() {
		ok = w.queue.Len() > 0
		if ok {
			conn = w.queue.Pop()
			w.overdue = false
		}
	})
	return conn, ok
}

// EndTurn says that the worker has acted on a notification. If it has left connections
// in its queue, it is notified again.
func (w *Worker[C]) EndTurn() {
	w.port.update(func() {
		w.stalled = false
		if w.queue.Len() > 0 {
			w.notify()
		}
	})
}

// SetOpen sets whether the worker gets connections. When it stops, those that it has
// not taken go to the others.
func (w *Worker[C]) SetOpen(open bool) {
	w.port.update(func() {
		w.open = open
		if !open {
			w.requeue()
		}
	})
}

// Leave removes the worker. The connections that it has not taken go to the others.
func (w *Worker[C]) Leave() {
	w.port.update(func() {
		w.requeue()
		w.remove()
	})
}

// Drain removes the worker, and returns the connections that it has not taken. With
// backlog it also returns those that no worker could take.
func (w *Worker[C]) Drain(backlog bool) (conns []C) {
	p := w.port
	p.update(func() {
		w.remove()
		for w.queue.Len() > 0 {
			conns = append(conns, w.queue.Pop())
		}
		for backlog && p.backlog.Len() > 0 {
			conns = append(conns, p.backlog.Pop())
		}
	})
	return conns
}

func (w *Worker[C]) remove() {
	w.port.workers = slices.DeleteFunc(w.port.workers, func(other *Worker[C]) bool { return other == w })
}

func (w *Worker[C]) available() bool { return w.open && !w.stalled && w.queue.Len() < maxQueued }

func (w *Worker[C]) assign(conn C) {
	w.queue.Push(conn)
	if w.queue.Len() == 1 {
		w.overdue = false
		w.notify()
	}
	w.port.scheduleCheck()
}

func (w *Worker[C]) requeue() {
	for w.queue.Len() > 0 {
		w.port.backlog.Push(w.queue.Pop())
	}
}
