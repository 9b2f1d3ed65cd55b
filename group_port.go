package evloop

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/sys"
)

// A shared port has one socket, and a small loop of its own that accepts and deals
// the connections to the group's loops in turn. SO_REUSEPORT would save that hop, but
// it does not balance on macOS, and it resets the clients queued for a loop that dies.

const (
	// maxDealt is how many connections can wait for one loop. It is generous, so that a
	// burst is dealt evenly even though some loops are slower to get a processor.
	maxDealt = 512
	// A loop that takes none of its connections between two patrols loses them to the others.
	patrolGap = 250 * time.Millisecond
)

// portSet is a group's shared ports.
type portSet struct {
	opts Options
	open chan struct{} // closed once every loop has had the chance to join

	mu    sync.Mutex // taken before a port's own
	ports []*sharedPort
}

// portKey is what loops must agree on to share a port: an address, or a listener.
type portKey struct {
	network, address string
	socket           net.Listener
}

type sharedPort struct {
	set      *portSet
	key      portKey
	acceptor *Listener
	stop     func() // ends the acceptor's loop and waits for it
	patrol   *Timer // on that loop

	mu         sync.Mutex
	seats      []*portSeat
	turn       int
	undealt    queue.FIFO[accepted] // while there are any, accepting pauses
	patrolling bool
}

type accepted struct {
	fd   int
	peer netip.AddrPort
}

// portSeat is one listener's place at a shared port.
type portSeat struct {
	port     *sharedPort
	listener *Listener
	open     bool // the listener takes connections
	waiting  bool // it has taken none since the last patrol found some
	stuck    bool // nor by the next, so it is passed over until its loop runs again
	dealt    queue.FIFO[accepted]
}

// join returns a listener on l for the port called key. The first to ask opens it.
func (set *portSet) join(l *Loop, key portKey, onAccept func(*Stream)) (*Listener, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	// A loop that listens on port 0 twice means two ports.
	var p *sharedPort
	if i := slices.IndexFunc(set.ports, func(p *sharedPort) bool { return p.key == key && !p.seatsLoop(l) }); i >= 0 {
		p = set.ports[i]
	} else {
		p = &sharedPort{set: set, key: key}
		if err := p.start(); err != nil {
			return nil, err
		}
		set.ports = append(set.ports, p)
	}
	seat := &portSeat{port: p, open: true}
	ln := l.newListener(seat, p.acceptor.addr, onAccept)
	seat.listener, ln.tuned = ln, p.acceptor.tuned
	l.registry.add(ln)
	ln.setActive(true)
	p.change(func() { p.seats = append(p.seats, seat) })
	return ln, nil
}

// vacate removes the seats that a closed loop has left behind.
func (set *portSet) vacate(l *Loop) {
	set.remove(func(s *portSeat) bool { return s.listener.loop == l })
}

// remove removes closed seats. A port goes with its last one.
func (set *portSet) remove(leaves func(*portSeat) bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.ports = slices.DeleteFunc(set.ports, func(p *sharedPort) bool {
		p.change(func() { p.seats = slices.DeleteFunc(p.seats, leaves) })
		if len(p.seats) > 0 {
			return false
		}
		p.close()
		return true
	})
}

func (p *sharedPort) start() error {
	l, err := New(&p.set.opts)
	if err != nil {
		return err
	}
	if unused := func(*Stream) {}; p.key.socket != nil {
		p.acceptor, err = l.Serve(p.key.socket, unused)
	} else {
		p.acceptor, err = l.Listen(p.key.network, p.key.address, unused)
	}
	if err != nil {
		return errors.Join(err, l.Close())
	}
	p.acceptor.dealer, p.patrol = p, l.newInternalTimer(realTimeTimer, p.relieveStuck)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-p.set.open:
		case <-ctx.Done():
		}
		if err := l.Run(ctx); ctx.Err() == nil {
			l.logger().Error("evloop: a shared port stopped accepting", "listener", p.acceptor.addr, "error", err)
		}
		_ = l.Close() // it has no output to lose
	})
	p.stop = func() {
		cancel()
		running.Wait()
	}
	return nil
}

func (p *sharedPort) close() {
	p.stop()
	for c := range p.undealt.All() {
		sys.ResetOnClose(c.fd) // as for the clients still in the kernel's queue
		_ = unix.Close(c.fd)   // never used
	}
}

func (p *sharedPort) seatsLoop(l *Loop) bool {
	return slices.ContainsFunc(p.seats, func(s *portSeat) bool { return s.listener.loop == l })
}

// full reports whether the acceptor should pause.
func (p *sharedPort) full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.undealt.Len() > 0
}

// take is called by the acceptor with each connection.
func (p *sharedPort) take(fd int, peer netip.AddrPort) {
	p.change(func() { p.undealt.Push(accepted{fd, peer}) })
}

// change runs fn under the lock, then deals what it can.
func (p *sharedPort) change(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	paused := p.undealt.Len() > 0
	fn()
	for passed := 0; p.undealt.Len() > 0 && passed < len(p.seats); passed++ {
		seat := p.seats[p.turn%len(p.seats)]
		p.turn = (p.turn + 1) % len(p.seats)
		if seat.open && !seat.stuck && seat.dealt.Len() < maxDealt {
			p.dealTo(seat)
			passed = -1
		}
	}
	if paused && p.undealt.Len() == 0 {
		p.acceptor.loop.postUnlessClosing(step(p.acceptor.updateInterest))
	}
}

// dealTo needs the lock.
func (p *sharedPort) dealTo(seat *portSeat) {
	if seat.dealt.Push(p.undealt.Pop()); seat.dealt.Len() == 1 {
		seat.waiting = false
		seat.listener.loop.postUnlessClosing(seat)
	}
	if !p.patrolling {
		p.patrolling = true
		p.acceptor.loop.postUnlessClosing(step(func() { p.patrol.Reset(patrolGap) }))
	}
}

// relieveStuck is the patrol, which goes on for as long as connections wait for a loop.
func (p *sharedPort) relieveStuck() {
	p.change(func() {
		p.patrolling = false
		for _, seat := range p.seats {
			switch {
			case seat.dealt.Len() == 0:
			case seat.waiting:
				seat.stuck = true
				seat.handBack()
			default:
				seat.waiting, p.patrolling = true, true
				p.patrol.Reset(patrolGap)
			}
		}
	})
}

// handBack needs the lock.
func (s *portSeat) handBack() {
	for s.dealt.Len() > 0 {
		s.port.undealt.Push(s.dealt.Pop())
	}
}

// run is the seat's readiness event.
func (s *portSeat) run(l *Loop) {
	defer s.port.change(func() { // also if onAccept's panic leaves the run
		if s.stuck = false; s.dealt.Len() > 0 {
			l.postUnlessClosing(s)
		}
	})
	if l.isOpen() {
		s.listener.ready(Readable)
	}
}

func (s *portSeat) accept() (fd int, peer netip.AddrPort, err error) {
	err = unix.EAGAIN
	s.port.change(func() {
		if s.dealt.Len() > 0 {
			c := s.dealt.Pop()
			fd, peer, err, s.waiting = c.fd, c.peer, nil, false
		}
	})
	return fd, peer, err
}

func (s *portSeat) setOpen(open bool) error {
	if open != s.open { // only this loop writes it
		s.port.change(func() {
			if s.open = open; !open {
				s.handBack()
			}
		})
	}
	return nil
}

// close gives up the seat, unless it was aborted. Then it keeps the port open, and
// clients wait, until the group has replaced its loop or decided not to.
func (s *portSeat) close(orderly bool) {
	_ = s.setOpen(false) // it never fails
	if orderly {
		s.port.set.remove(func(other *portSeat) bool { return other == s })
	}
}
