package evloop

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/evloop/evloop/internal/portshare"
	"github.com/evloop/evloop/internal/sys"
)

// portSet is a group's shared ports.
type portSet struct {
	opts Options
	open chan struct{} // closed once every loop has had the chance to join

	mu    sync.Mutex
	ports []*sharedPort
}

// portKey is what loops must agree on to share a port: an address, or a listener.
type portKey struct {
	network, address string
	socket           net.Listener
}

// join returns a listener on l for the port called key. The first to ask opens it.
func (set *portSet) join(l *Loop, key portKey, onAccept func(*Stream)) (*Listener, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	p, err := set.portFor(l, key)
	if err != nil {
		return nil, err
	}
	source := &portSource{set: set, open: true}
	ln := l.newListener(source, p.acceptor.addr, onAccept)
	ln.tuned = p.acceptor.tuned
	l.registry.add(ln)
	ln.setActive(true)
	source.listener = ln
	source.worker = p.Join(func() { l.postUnlessClosing(source) })
	p.sources = append(p.sources, source)
	return ln, nil
}

// portFor finds or opens a port that l has not joined: to listen on port 0 twice means two ports.
func (set *portSet) portFor(l *Loop, key portKey) (*sharedPort, error) {
	for _, p := range set.ports {
		if p.key == key && !slices.ContainsFunc(p.sources, sourcesOf(l)) {
			return p, nil
		}
	}
	p := &sharedPort{key: key}
	if err := p.start(&set.opts, set.open); err != nil {
		return nil, err
	}
	set.ports = append(set.ports, p)
	return p, nil
}

// remove removes closed sources. A port closes with its last one.
func (set *portSet) remove(match func(*portSource) bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, p := range set.ports {
		p.remove(match)
	}
	set.ports = slices.DeleteFunc(set.ports, func(p *sharedPort) bool { return len(p.sources) == 0 })
}

func sourcesOf(l *Loop) func(*portSource) bool {
	return func(s *portSource) bool { return s.listener.loop == l }
}

// A sharedPort has one socket, and a small loop of its own whose listener accepts for
// the group's loops.
type sharedPort struct {
	*portshare.Port[accepted]
	key      portKey
	acceptor *Listener
	stop     func()        // ends the acceptor's loop and waits for it
	sources  []*portSource // under the set's lock
}

type accepted struct {
	fd   int
	peer netip.AddrPort
}

// start opens the socket, and accepts once open is closed.
func (p *sharedPort) start(opts *Options, open <-chan struct{}) error {
	l, err := New(opts)
	if err != nil {
		return err
	}
	unused := func(*Stream) {}
	if p.key.socket != nil {
		p.acceptor, err = l.Serve(p.key.socket, unused)
	} else {
		p.acceptor, err = l.Listen(p.key.network, p.key.address, unused)
	}
	if err != nil {
		return errors.Join(err, l.Close())
	}
	p.Port = portshare.New[accepted](func() { l.postUnlessClosing(step(p.acceptor.updateInterest)) })
	p.acceptor.shared = p.Port
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-open:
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

func (p *sharedPort) remove(match func(*portSource) bool) {
	for _, s := range p.sources {
		if match(s) {
			s.worker.Leave()
		}
	}
	p.sources = slices.DeleteFunc(p.sources, match)
	if len(p.sources) > 0 {
		return
	}
	p.stop()
	for _, c := range p.Close() {
		sys.ResetOnClose(c.fd)  // as for the clients still in the kernel's queue
		_ = syscall.Close(c.fd) // never used
	}
}

// portSource is the acceptSource of one loop's listener on a shared port.
type portSource struct {
	set      *portSet
	worker   *portshare.Worker[accepted]
	listener *Listener
	open     bool // as the worker was last told, which spares the port's lock
}

// run is the source's readiness event.
func (s *portSource) run(l *Loop) {
	defer s.worker.EndTurn() // also if onAccept's panic leaves the run
	if l.isOpen() {
		s.listener.ready(Readable)
	}
}

func (s *portSource) accept() (fd int, peer netip.AddrPort, err error) {
	c, ok := s.worker.Take()
	if !ok {
		return -1, peer, syscall.EAGAIN
	}
	return c.fd, c.peer, nil
}

func (s *portSource) setOpen(open bool) error {
	if open != s.open {
		s.open = open
		s.worker.SetOpen(open)
	}
	return nil
}

// close leaves the port, unless the listener was aborted. Then the port stays open, and
// clients wait, until the group has replaced the loop or decided not to.
func (s *portSource) close(orderly bool) {
	_ = s.setOpen(false) // it never fails
	if orderly {
		s.set.remove(func(other *portSource) bool { return other == s })
	}
}
