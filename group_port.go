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
	opts Options
	open chan struct{} // closed once every loop has had the chance to join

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
	for _, c := range p.Close() {
		c.Discard(true) // as for the clients still in the kernel's queue
	}
}

// portSource is the transport.Listener of one loop on a shared port.
type portSource struct {
	set    *portSet
	port   *sharedPort
	loop   *Loop
	worker *portshare.Worker[transport.Connection]
	open   bool // as the worker was last told, which spares the port's lock
}

func (s *portSource) Start(n transport.Notifier) {
	s.worker, s.open = s.port.Join(func() { n.Notify(transport.Readable) }), true
}

func (s *portSource) Want(events transport.Events) transport.Events {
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
	if orderly {
		s.set.remove(func(other *portSource) bool { return other == s })
	}
	return true
}
