package evloop

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/evloop/evloop/internal/portshare"
	"github.com/evloop/evloop/internal/transport"
)

// portSet is a group's shared ports.
type portSet struct {
	opts     Options
	open     chan struct{}   // closed once every loop has had the chance to join
	stopping <-chan struct{} // closed once the group is shutting down

	mu    sync.Mutex
	ports []*sharedPort
}

// join returns a listener on l for the port called key. The first to ask opens it.
func (set *portSet) join(l *Loop, key portKey, onAccept func(*Stream)) (*Listener, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	p, err := set.portFor(l, key)
	if err != nil {
		return nil, err
	}
	source := &portSource{set: set, port: p, loop: l}
	ln := l.newListener(source, onAccept)
	source.listener = ln
	p.sources = append(p.sources, source)
	return ln, nil
}

// drain removes a source whose loop is shutting down, and returns the connections that it
// must still serve. When no loop will take more, accepting stops first, so that none is
// left over.
func (set *portSet) drain(s *portSource) []transport.Connection {
	set.mu.Lock()
	defer set.mu.Unlock()
	final := len(s.port.sources) == 1 || isDone(set.stopping)
	if final {
		s.port.stop()
	}
	conns := s.worker.Drain(final)
	set.removeLocked(s.is)
	return conns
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
	set.removeLocked(match)
}

func (set *portSet) removeLocked(match func(*portSource) bool) {
	for _, p := range set.ports {
		p.remove(match)
	}
	set.ports = slices.DeleteFunc(set.ports, func(p *sharedPort) bool { return len(p.sources) == 0 })
}

func sourcesOf(l *Loop) func(*portSource) bool {
	return func(s *portSource) bool { return s.loop == l }
}

// A sharedPort has one socket, and a small loop of its own whose listener accepts for
// the group's loops.
type sharedPort struct {
	*portshare.Port[transport.Connection]
	key      portKey
	acceptor *Listener
	stop     func()        // ends the acceptor's loop and waits for it
	sources  []*portSource // under the set's lock
}

// start opens the socket, and accepts once open is closed.
func (p *sharedPort) start(opts *Options, open <-chan struct{}) error {
	l, err := New(opts)
	if err != nil {
		return err
	}
	p.acceptor, err = l.listen(p.key, func(*Stream) {})
	if err != nil {
		return errors.Join(err, l.Close())
	}
	p.Port = portshare.New[transport.Connection](func() { l.postUnlessClosing(step(p.acceptor.updateInterest)) })
	p.acceptor.shared = p.Port
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-open:
		case <-ctx.Done():
		}
		if err := l.Run(ctx); ctx.Err() == nil {
			l.logger().Error("evloop: a shared port stopped accepting", "listener", p.acceptor.Addr(), "error", err)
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
	p.reset(p.Close())
}

// reset refuses clients that were accepted, as the kernel does those still in its queue.
func (p *sharedPort) reset(conns []transport.Connection) {
	for _, c := range conns {
		c.Discard(true)
	}
	if len(conns) > 0 {
		p.acceptor.loop.logger().Warn("evloop: a shared port closed on clients that no loop had taken", "listener", p.acceptor.Addr(), "clients", len(conns))
	}
}

// portSource is the transport.Listener of one loop on a shared port.
type portSource struct {
	set    *portSet
	port   *sharedPort
	loop   *Loop
	worker *portshare.Worker[transport.Connection]
	open   bool // as the worker was last told, which spares the port's lock

	listener *Listener
	notifier transport.Notifier
	draining keepAlive // in flight while a shutdown has connections left to serve
	left     []transport.Connection
}

func (s *portSource) Start(n transport.Notifier) {
	s.notifier = n
	s.worker, s.open = s.port.Join(func() { n.Notify(transport.Readable) }), true
}

func (s *portSource) Want(events transport.Events) transport.Events {
	if s.draining.inFlight() {
		if events != 0 {
			s.notifier.Notify(transport.Readable)
		}
		return 0
	}
	if open := events != 0; open != s.open {
		s.open = open
		s.worker.SetOpen(open)
	}
	s.worker.EndTurn()
	return 0
}

func (s *portSource) Addr() net.Addr            { return s.port.acceptor.Addr() }
func (s *portSource) Number() (fd int, ok bool) { return -1, false }

func (s *portSource) Accept() (transport.Connection, error) {
	if len(s.left) > 0 {
		c := s.left[0]
		s.left = s.left[1:]
		return c, nil
	}
	if s.draining.inFlight() {
		s.listener.closeIntake()
	}
	c, ok := s.worker.Take()
	if !ok {
		return c, transport.ErrAgain
	}
	return c, nil
}

// Close leaves the port, unless the listener was aborted. Then the port stays open, and
// clients wait, until the group has replaced the loop or decided not to.
func (s *portSource) Close(orderly bool) (done bool) {
	s.Want(0)
	s.draining.stop()
	s.port.reset(s.left)
	s.left = nil
	if orderly {
		s.set.remove(s.is)
	}
	return true
}

// drain leaves the port for a shutdown, and reports whether the listener must go on until
// it has served the clients that were waiting for it. Accept then tells it again.
func (s *portSource) drain() (more bool) {
	if s.draining.inFlight() || s.listener.stopped {
		return len(s.left) > 0
	}
	s.left = s.set.drain(s)
	if len(s.left) == 0 {
		return false
	}
	s.draining.start(s.listener, s.listener.site())
	s.notifier.Notify(transport.Readable)
	return true
}

func (s *portSource) is(other *portSource) bool { return other == s }
