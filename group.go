package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/portshare"
	"github.com/evloop/evloop/internal/transport"
)

const (
	minRestartDelay = 50 * time.Millisecond
	maxRestartDelay = 5 * time.Second // a loop that lives this long starts again from the minimum
)

// GroupOptions configures a [Group].
type GroupOptions struct {
	// Loops is the number of loops. The default is GOMAXPROCS.
	Loops int
	// Options configures each loop. They all share its Pool, by default a new one.
	// With OnPanic set, loops survive their panics and are never replaced.
	Options Options
	// OnCrash is told when a loop dies of a panic, or its replacement fails to start.
	// Calls for different ids may overlap. By default the error is logged.
	OnCrash func(id int, err error)
}

// Group is several loops in one process, each on its own goroutine, like Node's
// cluster. Its methods may be called from any goroutine.
//
// Loops of a group that Listen on the same address, or Serve the same listener, share
// the port, also if it is 0, and get its connections in turn. A loop that dies of a
// panic is closed and replaced after a growing delay, while the others keep serving.
type Group struct {
	opts  GroupOptions
	loops []atomic.Pointer[Loop]
	ports portSet

	setupMu sync.Mutex
	setup   func(*Loop, int) error

	mu       sync.Mutex
	grace    time.Duration
	stopping chan struct{}
	ended    chan struct{}
	err      error
}

// NewGroup returns a group that has not started. Nil options mean the defaults.
func NewGroup(opts *GroupOptions) (*Group, error) {
	g := &Group{opts: *cmp.Or(opts, new(GroupOptions)), stopping: make(chan struct{}), ended: make(chan struct{})}
	if err := defaultLimit("Loops", &g.opts.Loops, runtime.GOMAXPROCS(0)); err != nil {
		return nil, err
	}
	if o := &g.opts.Options; o.Pool == nil {
		o.Pool = newPool(PoolOptions{}, cmp.Or(o.Logger, slog.Default()))
	}
	g.loops = make([]atomic.Pointer[Loop], g.opts.Loops)
	g.ports.opts = Options{Pool: g.opts.Options.Pool, Logger: g.opts.Options.Logger}
	g.ports.open, g.ports.stopping = make(chan struct{}), g.stopping
	return g, nil
}

// Start makes the loops, calls setup for each in turn, and then runs them all. If a
// setup fails, it closes the loops and returns that error. Setup is called again for
// each replacement, with the same id, and never for two loops at once. It may Post to
// the other loops, but must not wait for them. A group can be started once.
func (g *Group) Start(setup func(l *Loop, id int) error) error {
	require(setup != nil, "Start", "callback")
	g.mu.Lock()
	again := g.setup != nil
	if !again {
		g.setup = setup
	}
	g.mu.Unlock()
	if again {
		return ErrRunning
	}
	if err := g.prepare(); err != nil {
		for id := range g.loops {
			if l := g.Loop(id); l != nil {
				_ = g.retire(l) // the failure that matters is setup's
			}
		}
		g.end(err)
		return err
	}
	close(g.ports.open)
	go func() {
		var workers sync.WaitGroup
		errs := make([]error, len(g.loops))
		for id := range g.loops {
			workers.Go(func() { errs[id] = g.supervise(id) })
		}
		workers.Wait()
		g.end(errors.Join(errs...))
	}()
	return nil
}

// prepare makes every loop before any setup, so that a setup can post to the others.
func (g *Group) prepare() error {
	for id := range g.loops {
		if err := g.newLoop(id); err != nil {
			return err
		}
	}
	for id := range g.loops {
		if err := g.setUp(id); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) end(err error) {
	g.err = err
	close(g.ended)
}

// Wait blocks until a started group's loops have all ended and been closed, which each
// does when it is out of work, stopped or shut down. It returns their errors, joined,
// among them the panic of a loop that died while the group was shutting down.
func (g *Group) Wait() error {
	<-g.ended
	return g.err
}

// Shutdown calls [Loop.Shutdown] on every loop, and stops replacing them. Clients that
// were accepted and are still waiting for a loop are served within the grace period.
func (g *Group) Shutdown(grace time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.grace = grace
	if !g.isStopping() {
		close(g.stopping)
	}
	for id := range g.loops {
		if l := g.Loop(id); l != nil {
			l.Shutdown(grace)
		}
	}
}

// Len returns the number of loops.
func (g *Group) Len() int { return len(g.loops) }

// Loop returns the loop that now has the given id, from 0 to Len()-1, for its "any
// goroutine" methods. It is nil before Start, and a closed loop during a replacement.
func (g *Group) Loop(id int) *Loop { return g.loops[id].Load() }

func (g *Group) isStopping() bool { return isDone(g.stopping) }

func isDone(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (g *Group) newLoop(id int) error {
	l, err := New(&g.opts.Options)
	if err != nil {
		return err
	}
	l.streams.ports = &g.ports
	g.mu.Lock()
	defer g.mu.Unlock()
	g.loops[id].Store(l)
	if g.isStopping() {
		l.Shutdown(g.grace)
	}
	return nil
}

func (g *Group) setUp(id int) error {
	g.setupMu.Lock()
	defer g.setupMu.Unlock()
	if _, err := contain(func() error { return g.setup(g.Loop(id), id) }); err != nil {
		return fmt.Errorf("evloop: setting up loop %d: %w", id, err)
	}
	return nil
}

// retire closes a loop whose places at the ports need not be kept for another.
func (g *Group) retire(l *Loop) error {
	defer g.ports.remove(sourcesOf(l))
	return l.Close()
}

// supervise runs one loop and its replacements.
func (g *Group) supervise(id int) error {
	var delay time.Duration
	for {
		l, began := g.Loop(id), time.Now()
		crashed, err := contain(func() error { return l.Run(context.Background()) })
		final := !crashed || g.isStopping()
		if crashed {
			g.report(id, err)
		}
		if final {
			return errors.Join(err, g.retire(l))
		}
		if time.Since(began) >= maxRestartDelay {
			delay = 0
		}
		_ = l.Close() // its streams are told what they lose
		replaced := g.replace(id, &delay)
		g.ports.remove(sourcesOf(l))
		if !replaced {
			return nil
		}
	}
}

// replace tries, ever less often, until a new loop is set up or the group shuts down.
func (g *Group) replace(id int, delay *time.Duration) bool {
	for {
		*delay = backoff.Next(*delay, minRestartDelay, maxRestartDelay)
		select {
		case <-g.stopping:
			return false
		case <-time.After(*delay):
		}
		err := g.newLoop(id)
		if err == nil {
			err = g.setUp(id)
			if err == nil {
				return true
			}
			_ = g.retire(g.Loop(id)) // the failure that matters is setup's
		}
		g.report(id, err)
	}
}

func (g *Group) report(id int, err error) {
	if g.opts.OnCrash != nil {
		g.opts.OnCrash(id, err)
		return
	}
	log := g.Loop(id).logger().With("id", id, "error", err)
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		log = log.With(panicked.logArgs()...)
	}
	log.Error("evloop: a loop of the group died")
}

// contain runs fn on a goroutine of its own, so that neither its panic nor its
// Goexit takes the caller along.
func contain(fn func() error) (crashed bool, err error) {
	ended := make(chan struct{})
	go catch(func() { err = fn() }, func(panicked *PanicError) {
		if panicked != nil {
			crashed, err = true, panicked
		}
		close(ended)
	})
	<-ended
	return crashed, err
}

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
	ln := l.newListener(key, source, onAccept)
	source.listener, ln.duplicated = ln, p.acceptor.duplicated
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
		if p.key.is(key) && !slices.ContainsFunc(p.sources, sourcesOf(l)) {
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
	ended    context.Context // its cause is the error of a socket that will accept no more
	stop     func()          // ends the acceptor's loop and waits for it
	sources  []*portSource   // under the set's lock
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
	ended, end := context.WithCancelCause(context.Background())
	p.ended = ended
	p.acceptor.OnClose(func(err error) {
		if l.isOpen() {
			end(err)
		}
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-open:
		case <-ctx.Done():
		}
		if err := l.Run(ctx); ctx.Err() == nil && ended.Err() == nil {
			l.logger().Error("evloop: a shared port stopped accepting", "listener", p.acceptor.Addr(), "error", err)
		}
		p.acceptor.takeHeld()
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
	unwatch  func() bool
	draining keepAlive // in flight while a shutdown has connections left to serve
	left     []transport.Connection
}

func (s *portSource) Start(n transport.Notifier) {
	s.notifier = n
	s.worker, s.open = s.port.Join(func() { n.Notify(transport.Readable) }), true
	s.unwatch = context.AfterFunc(s.port.ended, func() { n.Notify(transport.Readable) })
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
	if s.open && s.port.ended.Err() != nil {
		s.notifier.Notify(transport.Readable)
	}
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
	switch {
	case ok:
		return c, nil
	case s.port.ended.Err() != nil:
		return c, transport.Ended{Err: context.Cause(s.port.ended)}
	}
	return c, transport.ErrAgain
}

// Close leaves the port, unless the listener was aborted. Then the port stays open, and
// clients wait, until the group has replaced the loop or decided not to.
func (s *portSource) Close(orderly bool) (done bool) {
	s.Want(0)
	s.unwatch()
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

// handOver leaves the port for a Close, and returns the clients that no other loop will serve.
func (s *portSource) handOver() (held []transport.Connection) {
	held, s.left = s.left, nil
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	if len(s.port.sources) == 1 && s.port.sources[0] == s {
		s.port.stop()
		held = s.worker.Drain(true)
	}
	s.set.removeLocked(s.is)
	return held
}

func (s *portSource) is(other *portSource) bool { return other == s }
