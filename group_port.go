package evloop

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// A shared port has one socket, and a small loop of its own that accepts and deals
// the connections to the group's loops in turn. SO_REUSEPORT would save that hop, but
// it does not balance on macOS, and it resets the clients queued for a loop that dies.

// maxDealt is how many connections can wait for a loop that is busy or stuck.
const maxDealt = 16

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

	mu      sync.Mutex
	seats   []*portSeat
	turn    int
	undealt []accepted // while there are any, accepting pauses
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
	dealt    []accepted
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

func (set *portSet) closeAll() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, p := range set.ports {
		p.close()
	}
	set.ports = nil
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
	p.acceptor.dealer = p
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
	for _, c := range p.undealt {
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
	return len(p.undealt) > 0
}

// take is called by the acceptor with each connection.
func (p *sharedPort) take(fd int, peer netip.AddrPort) {
	p.change(func() { p.undealt = append(p.undealt, accepted{fd, peer}) })
}

// change runs fn under the lock, then deals what it can.
func (p *sharedPort) change(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := len(p.undealt)
	fn()
	for passed := 0; len(p.undealt) > 0 && passed < len(p.seats); passed++ {
		seat := p.seats[p.turn%len(p.seats)]
		p.turn = (p.turn + 1) % len(p.seats)
		if seat.open && len(seat.dealt) < maxDealt {
			seat.dealt = append(seat.dealt, p.undealt[0])
			p.undealt = slices.Delete(p.undealt, 0, 1)
			if passed = -1; len(seat.dealt) == 1 {
				seat.listener.loop.postUnlessClosing(seat)
			}
		}
	}
	if before > 0 && len(p.undealt) == 0 {
		p.acceptor.loop.postUnlessClosing(step(p.acceptor.updateInterest))
	}
}

// run is the seat's readiness event.
func (s *portSeat) run(l *Loop) {
	defer func() { // also if onAccept's panic leaves the run
		s.port.mu.Lock()
		defer s.port.mu.Unlock()
		if len(s.dealt) > 0 {
			l.postUnlessClosing(s)
		}
	}()
	if l.stage == stageOpen {
		s.listener.ready(Readable)
	}
}

func (s *portSeat) accept() (fd int, peer netip.AddrPort, err error) {
	err = unix.EAGAIN
	s.port.change(func() {
		if len(s.dealt) > 0 {
			fd, peer, err = s.dealt[0].fd, s.dealt[0].peer, nil
			s.dealt = slices.Delete(s.dealt, 0, 1)
		}
	})
	return fd, peer, err
}

func (s *portSeat) setOpen(open bool) error {
	if open != s.open { // only this loop writes it
		s.port.change(func() {
			if s.open = open; !open {
				s.port.undealt = append(s.port.undealt, s.dealt...)
				s.dealt = nil
			}
		})
	}
	return nil
}

// close gives up the seat. The port goes with the last one, unless that was aborted:
// then its loop is being replaced, and clients wait in the kernel meanwhile.
func (s *portSeat) close(orderly bool) {
	p, set := s.port, s.port.set
	_ = s.setOpen(false) // it never fails
	set.mu.Lock()
	defer set.mu.Unlock()
	p.change(func() { p.seats = slices.DeleteFunc(p.seats, func(other *portSeat) bool { return other == s }) })
	if orderly && len(p.seats) == 0 {
		set.ports = slices.DeleteFunc(set.ports, func(other *sharedPort) bool { return other == p })
		p.close()
	}
}
