package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/backoff"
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
