package evsim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/seam"
	"github.com/evloop/evloop/internal/simnet"
)

// Sim is a simulated cluster. Use it from one goroutine, and from its hosts' callbacks.
//
// A mistake in a call that returns no error, such as an unknown name, ends the Run in
// progress, or else is the error of the next Run or Close.
type Sim struct {
	seed    uint64
	opts    Options
	world   seam.World
	network *simnet.Network
	draws   *rand.Rand // the simulation's own, which a program's draws do not disturb
	random  *rand.Rand

	// Timers are kept apart, so that those of idle hosts cost a message nothing.
	events, timers eventq.Queue
	hosts          []*host
	hostOn         map[*simnet.Node]*host
	ready          processQueue
	contexts       contextPoll
	crashed        []*process // that still have a goroutine

	// Processes that any goroutine may have asked a turn for.
	mu       sync.Mutex
	woken    []*process
	anyWoken atomic.Bool

	current atomic.Pointer[process] // whose turn or job is, or was last, in progress
	inJob   atomic.Bool
	jobWait *time.Timer

	unusable error // the options are, or the simulation is closed
	failure  error // not yet returned
	line     []byte
}

// Options configures a [Sim]. A zero field means its default.
type Options struct {
	// MinLatency and MaxLatency bound the time from one host to another. The defaults are
	// 1 ms and 20 ms, or the other bound if that lies beyond. The most is an hour.
	MinLatency, MaxLatency time.Duration
	// Loss is the share of datagrams that are lost, from 0 to 1. Of the rest, half that
	// share arrive twice. On a stream it shows as delay.
	Loss float64
	// Trace, if not nil, gets a line for each event.
	Trace io.Writer
	// Loop configures each host's loop. It may not have a Pool, VirtualTime, a Watchdog or
	// MeasureLag, and of its Dialer only the Timeout counts.
	Loop *evloop.Options
	// JobTimeout is how long, in real time, a job's work may hold up the simulation before
	// Run gives up on it. The default is 10 s.
	JobTimeout time.Duration
}

// Error is a host's failure: a panic, an error from its start, or never letting time pass.
type Error struct {
	Seed uint64
	Host string
	Time time.Duration // since the simulation began
	Err  error
}

// Error names the seed, host and time, and has the stack of a panic.
func (e *Error) Error() string {
	text := fmt.Sprintf("evsim: seed %d, host %s, at %v: %v", e.Seed, e.Host, e.Time, e.Err)
	if panicked, ok := errors.AsType[*evloop.PanicError](e.Err); ok {
		text += "\n\n" + string(panicked.Stack)
	}
	return text
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

const (
	defaultMinLatency = time.Millisecond
	defaultMaxLatency = 20 * time.Millisecond
	latencyLimit      = time.Hour
	defaultJobTimeout = 10 * time.Second
	// endOfTime leaves room to add any delay.
	endOfTime = 250 * 365 * 24 * time.Hour
)

var (
	errClosed  = fmt.Errorf("evsim: the simulation is closed: %w", evloop.ErrClosed)
	errRunning = fmt.Errorf("evsim: the simulation is running: %w", evloop.ErrRunning)
)

// New returns a simulation with no hosts, whose clock stands at the start of the year 2000.
// Nil options mean the defaults; bad ones are the error of Run. Call [Sim.Close] to release it.
func New(seed uint64, opts *Options) *Sim {
	s := &Sim{seed: seed, opts: *cmp.Or(opts, new(Options)), hostOn: make(map[*simnet.Node]*host)}
	s.unusable = s.opts.applyDefaults()
	s.world.Epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	s.draws, s.random = newRand(seed, 0), newRand(seed, 1)
	config := simnet.Config{
		MinLatency: s.opts.MinLatency, MaxLatency: s.opts.MaxLatency, Loss: s.opts.Loss,
		Rand: s.draws, Events: &s.events, Elapsed: &s.world.Elapsed,
	}
	if s.opts.Trace != nil {
		config.Trace = s.trace
	}
	s.network = simnet.New(config)
	return s
}

// Host adds a host, which others reach by its name. Start is called on a new loop as soon as
// the simulation runs, and again at each restart. It sets the loop up, and must not run it.
//
// After [evloop.Loop.Stop] or Shutdown, the loop is closed and the host is down. A loop that
// merely has nothing to do stays as it is.
func (s *Sim) Host(name string, start func(*evloop.Loop) error) {
	if start == nil {
		panic("evsim: Host: nil callback")
	}
	if s.unusable != nil {
		return
	}
	node, err := s.network.Add(name)
	if err != nil {
		s.fail(fmt.Errorf("evsim: Host %q: %w", name, err))
		return
	}
	h := &host{sim: s, node: node, start: start}
	s.hosts, s.hostOn[node] = append(s.hosts, h), h
	h.boot()
}

// Run advances all hosts by d, including what is due at its very end. It can be called again.
//
// If a host fails, it is crashed, and Run returns an [*Error] with the clock at that moment.
func (s *Sim) Run(d time.Duration) error {
	switch {
	case s.unusable != nil:
		return s.unusable
	case s.running():
		return errRunning
	case d < 0:
		return fmt.Errorf("evsim: Run for a negative time: %v", d)
	}
	s.world.BeginRun()
	defer s.endRun()
	end := s.Elapsed() + min(d, endOfTime-s.Elapsed())
	s.contexts.pollAll()
	for more := true; more && s.failure == nil; {
		more = s.step(end)
	}
	return s.takeFailure()
}

// Partition silences the network between two hosts, both ways. Nobody is told: datagrams
// are lost, and streams and dials wait.
func (s *Sim) Partition(a, b string) { s.changeLink("Partition", a, b, s.network.Partition) }

// Heal undoes [Sim.Partition]. Streams resume, and have lost nothing.
func (s *Sim) Heal(a, b string) { s.changeLink("Heal", a, b, s.network.Heal) }

// Crash kills a host's process, if it has one. Unsent output is lost, peers get resets, and
// dials are refused. No further callback of its loop begins, not even OnClose; the deferred
// calls of its suspended tasks wait for [Sim.Close].
func (s *Sim) Crash(name string) {
	if h := s.find("Crash", name); h != nil {
		h.crash()
	}
}

// Restart calls a host's start again, on a new loop. A host that is up is crashed first.
func (s *Sim) Restart(name string) {
	if h := s.find("Restart", name); h != nil {
		h.crash()
		h.boot()
	}
}

// Rand returns the source of randomness for the hosts and the test, which follows the seed.
func (s *Sim) Rand() *rand.Rand { return s.random }

// Elapsed returns the simulated time since New.
func (s *Sim) Elapsed() time.Duration { return time.Duration(s.world.Elapsed.Load()) }

// Tracef adds a line to the trace, if there is one. The simulation's own lines have sizes
// but no contents, so this is how [Check] gets to compare what a program says and decides.
func (s *Sim) Tracef(format string, args ...any) { s.trace("-", format, args...) }

// Close closes the loop of each host that is up, as [evloop.Loop.Close] does, and unwinds
// the tasks of those that crashed. It leaves no goroutine, unless a job's work is stuck.
// It returns a panic in a callback, or a mistake that no Run has reported.
func (s *Sim) Close() error {
	switch {
	case s.running():
		return errRunning
	case errors.Is(s.unusable, errClosed):
		return errClosed
	}
	s.unusable, s.opts.Trace = errClosed, nil
	s.world.BeginRun()
	defer s.endRun()
	for _, h := range s.hosts {
		if h.process != nil {
			h.process.exit(true)
		}
	}
	for _, p := range s.crashed {
		p.bury()
	}
	s.crashed = nil
	return s.takeFailure()
}

func (o *Options) applyDefaults() error {
	switch {
	case min(o.MinLatency, o.MaxLatency, o.JobTimeout) < 0:
		return errors.New("evsim: MinLatency, MaxLatency or JobTimeout is negative")
	case o.MaxLatency != 0 && o.MinLatency > o.MaxLatency:
		return fmt.Errorf("evsim: MinLatency, %v, is above MaxLatency, %v", o.MinLatency, o.MaxLatency)
	case max(o.MinLatency, o.MaxLatency) > latencyLimit:
		return fmt.Errorf("evsim: MinLatency or MaxLatency is above %v", latencyLimit)
	case !(o.Loss >= 0 && o.Loss <= 1): // as NaN is not
		return fmt.Errorf("evsim: Loss is not between 0 and 1: %v", o.Loss)
	}
	o.MaxLatency = cmp.Or(o.MaxLatency, max(defaultMaxLatency, o.MinLatency))
	o.MinLatency = cmp.Or(o.MinLatency, min(defaultMinLatency, o.MaxLatency))
	o.JobTimeout = cmp.Or(o.JobTimeout, defaultJobTimeout)
	o.Loop = new(*cmp.Or(o.Loop, new(evloop.Options)))
	return nil
}

// newRand scrambles the seed first, since neighbouring states of a PCG begin alike.
func newRand(seed uint64, stream byte) *rand.Rand {
	key := [32]byte{8: stream}
	for i := range 8 {
		key[i] = byte(seed >> (8 * i))
	}
	scrambled := rand.NewChaCha8(key)
	return rand.New(rand.NewPCG(scrambled.Uint64(), scrambled.Uint64()))
}

// step gives one turn, or else has one event happen, and reports whether there was either.
func (s *Sim) step(end time.Duration) (more bool) {
	if s.anyWoken.Load() {
		s.takeWoken()
	}
	if p := s.ready.pop(); p != nil {
		p.turn()
		return true
	}
	queue := &s.events
	if s.timers.Next() < queue.Next() {
		queue = &s.timers
	}
	next := queue.Next()
	if next > s.Elapsed() {
		s.contexts.poll(next > end)
		if !s.ready.empty() {
			return true
		}
		s.world.Elapsed.Store(int64(min(next, end)))
	}
	if next > end {
		return false
	}
	queue.Fire()
	return true
}

func (s *Sim) takeWoken() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.woken {
		p.woken.Store(false)
		p.WakeInTurn()
	}
	clear(s.woken)
	s.woken = s.woken[:0]
	s.anyWoken.Store(false)
}

func (s *Sim) running() bool { return s.world.Runner.Load() != 0 }

// endRun also follows a Goexit in a callback, as from a test's Fatal.
func (s *Sim) endRun() {
	if p := s.current.Swap(nil); p != nil && p.busy {
		p.halt("exits its goroutine")
		p.leave()
	}
	s.world.Runner.Store(0)
}

// find returns nil, having reported any mistake, if there is nothing to do.
func (s *Sim) find(where, name string) *host {
	if s.unusable != nil {
		return nil
	}
	h := s.hostOn[s.network.Node(name)]
	if h == nil {
		s.fail(fmt.Errorf("evsim: %s: unknown host %q", where, name))
	}
	return h
}

func (s *Sim) changeLink(where, a, b string, change func(a, b *simnet.Node)) {
	one, other := s.find(where, a), s.find(where, b)
	if one != nil && other != nil && one != other { // a host always reaches itself
		s.trace("-", "%s %s %s", where, a, b)
		change(one.node, other.node)
	}
}

func (s *Sim) fail(err error) { s.failure = cmp.Or(s.failure, err) }

func (s *Sim) takeFailure() error {
	err := s.failure
	s.failure = nil
	return err
}

func (s *Sim) trace(who, format string, args ...any) {
	if s.opts.Trace == nil {
		return
	}
	now := s.Elapsed()
	s.line = fmt.Appendf(s.line[:0], "%d.%09d %s ", int64(now/time.Second), int64(now%time.Second), who)
	s.line = append(fmt.Appendf(s.line, format, args...), '\n')
	if _, err := s.opts.Trace.Write(s.line); err != nil {
		s.opts.Trace = nil
		s.fail(fmt.Errorf("evsim: writing the trace: %w", err))
	}
}
