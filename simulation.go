package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/fsio"
	"github.com/evloop/evloop/internal/seam"
	"github.com/evloop/evloop/internal/transport"
)

// A simulation is the state of a loop that belongs to a host of package evsim. Such a loop
// has no poller and no goroutine. It gets turns, each of which ends where it would sleep.
type simulation struct {
	loop  *Loop
	host  seam.Host
	world *seam.World

	parked    bool // the last turn ended in a tick, just before its poll
	published int  // the requests that Stats knew of after the last turn
	halted    bool
	refused   atomic.Bool // a post, and that has been logged

	// What the loop has done at one instant of one run.
	instant          instant
	ticks, callbacks int
}

// Past these, at one instant, a loop is taken never to let time pass.
const (
	maxTicksAtOnce     = 1 << 20
	maxCallbacksAtOnce = 1 << 22
)

// connectTimeout is about how long a kernel tries to reach a silent host.
const connectTimeout = 2 * time.Minute

// endTurn is the panic that leaves a turn between two callbacks.
type endTurn struct{ err error }

func init() { seam.NewLoop = newSimulatedLoop }

func newSimulatedLoop(opts *Options, host seam.Host, world *seam.World) (*Loop, seam.Loop, error) {
	if opts.Pool != nil || opts.VirtualTime || opts.Watchdog != nil || opts.MeasureLag {
		return nil, nil, errors.New("evloop: a simulated loop takes no Pool, VirtualTime, Watchdog or MeasureLag")
	}
	l := &Loop{opts: *opts}
	if err := l.opts.applyDefaults(); err != nil {
		return nil, nil, err
	}
	l.sim = &simulation{loop: l, host: host, world: world}
	l.driver = l.sim
	l.clock = clock{start: world.Epoch, simulated: &world.Elapsed}
	l.openQueues(l.sim.wake)
	l.pending.WakeAlways()
	// A goroutine's news that a context has ended comes at no fixed point, so turns look for themselves.
	l.requests.contexts.Init(true, func(func()) {})
	l.callbacks.guarded = true
	l.openFeatures()

	l.streams.read, l.streams.spare = world.Read, world.Spare
	world.Read, world.Spare = l.streams.readBuffer(), l.streams.spareBuffer()
	return l, l.sim, nil
}

// Turn implements [seam.Loop].
func (s *simulation) Turn(start func() error) (out seam.Outcome) {
	l := s.loop
	if now := l.clock.real(); now != s.instant || l.runs != s.world.Runs {
		s.instant, s.ticks, s.callbacks, l.runs = now, 0, 0, s.world.Runs
	}
	l.owner.Store(s.world.Runner.Load())
	defer func() {
		l.owner.Store(0)
		if v := recover(); v != nil {
			out = seam.Outcome{Err: turnError(v)}
		} else if l.pending.Waiting() { // it came too late for the turn, and too early for wake
			s.host.WakeInTurn()
		}
	}()
	l.tagged(func() {
		if start != nil {
			s.start(start)
		}
		s.run()
	})
	out = seam.Outcome{Deadline: seam.Never, Watching: l.requests.contexts.Watching(), Stopped: l.interrupted()}
	if n := l.requests.Len(); n != s.published { // as a loop does when it sleeps
		s.published = n
		l.pending.TryPublish(l.publish())
	}
	if s.parked {
		out.Deadline = time.Duration(s.deadline())
	}
	if l.fault != nil {
		out.CutOff = true
		l.logger().Warn("evloop: the run has failed", "error", l.fault)
	}
	return out
}

// HasCaller implements [seam.Loop].
func (s *simulation) HasCaller() bool { return s.loop.onLoop() }

// NoticeCancellations implements [seam.Loop].
func (s *simulation) NoticeCancellations() {
	noticed := s.loop.noticeCancellations()
	if noticed {
		s.host.WakeInTurn()
	}
}

// Close implements [seam.Loop].
func (s *simulation) Close(quiet bool) (err error) {
	if quiet {
		s.silence()
	}
	defer func() {
		if v := recover(); v != nil {
			err = turnError(v)
		}
	}()
	_ = s.loop.close() // output that it drops is for the peers to notice
	return s.loop.teardown.panicked
}

// Halt implements [seam.Loop]. The loop stays closing for good, with no allowance for new
// work, so that whoever still holds it can do no harm.
func (s *simulation) Halt() {
	l := s.loop
	s.halted, l.stage, l.teardown.allowance = true, stageClosing, 0
	l.callbacks.queued = true // or OnData could be called again without passing guard
	l.pending.Close()
	s.silence()
	for r := range l.requests.All() {
		switch r := r.(type) {
		case *job:
			r.ctx.End()
		case *handshake:
			if r.session != nil {
				r.session.Interrupt()
			}
		}
	}
}

// Release implements [seam.Loop].
func (s *simulation) Release() (hasTasks bool) {
	l := s.loop
	for r := range l.requests.All() {
		switch r := r.(type) {
		case *Task:
			hasTasks = hasTasks || r.coroutine != nil
		case *handshake:
			if r.session != nil {
				r.session.Abandon()
			}
		case *job:
			if opened, ok := r.body.(*typedJob[*fsio.File]); ok && opened.value != nil {
				_ = opened.value.Close() // nobody is left to tell
			}
		}
	}
	for r := range l.resources() {
		if f, ok := r.(*File); ok {
			_ = f.file.Close() // as above
		}
	}
	l.requests.contexts.Close()
	l.heartbeat.Close()
	l.closeFeatures()
	return hasTasks
}

// Unwind implements [seam.Loop].
func (s *simulation) Unwind() {
	l := s.loop
	l.owner.Store(s.world.Runner.Load())
	defer l.owner.Store(0)
	for _, r := range slices.Collect(l.requests.All()) {
		if t, ok := r.(*Task); ok && t.coroutine != nil {
			t.mustUnwind = true
			catch(t.resume, func(*PanicError) {}) // its process died long ago
		}
	}
	l.heartbeat.Close()
	l.tasks.coroutines.Empty()
}

func (s *simulation) start(start func() error) {
	s.loop.heartbeat.Beat()
	if err := start(); err != nil {
		panic(endTurn{fmt.Errorf("start failed: %w", err)})
	}
}

// run is Run, from where the last turn left off.
func (s *simulation) run() {
	l := s.loop
	s.endIfHalted()
	l.runQueued()
	if s.parked {
		if s.wouldSleep() {
			return
		}
	} else {
		l.noticeCancellations()
		if !l.shouldTick() {
			return
		}
		l.runTimers()
	}
	for more := true; more; more = !s.parked && l.shouldTick() {
		s.ticks++
		if s.ticks > maxTicksAtOnce {
			s.giveUp(fmt.Sprint(maxTicksAtOnce, " ticks"))
		}
		s.tick()
	}
}

// tick is Loop.tick, cut in two where it would sleep.
func (s *simulation) tick() {
	l := s.loop
	if !s.parked {
		l.beforePoll()
		s.parked = s.wouldSleep()
		if s.parked {
			return
		}
	}
	s.parked = false
	l.poll(false)
	l.afterPoll()
}

func (s *simulation) deadline() instant {
	return min(s.loop.timers.earliest(), s.loop.realTimers.earliest())
}

func (s *simulation) wouldSleep() bool {
	l := s.loop
	if l.requests.contexts.Watching() {
		l.noticeCancellations()
	}
	return l.shouldSleep() && !l.gathered && (!l.hasTimers() || s.deadline() > s.instant)
}

func (s *simulation) beforeCallback(pc uintptr) {
	s.endIfHalted()
	s.callbacks++
	if s.callbacks > maxCallbacksAtOnce && s.loop.isOpen() {
		s.giveUp(fmt.Sprint(maxCallbacksAtOnce, " callbacks, the last of them ", funcAt(pc), ","))
	}
}

func (s *simulation) endIfHalted() {
	if s.halted {
		panic(endTurn{})
	}
}

func (s *simulation) giveUp(done string) {
	panic(endTurn{fmt.Errorf("it never lets time pass: %s at one instant; look for an idle hook, or an endless chain of immediates, ticks, posts or zero timers", done)})
}

func (s *simulation) wake() {
	if s.loop.owner.Load() == 0 {
		s.host.Wake()
	}
}

func (s *simulation) wakeInTurn() { s.host.WakeInTurn() }

// checkPost logs as well, since few who post from a goroutine have anyone to tell.
func (s *simulation) checkPost() error {
	if s.loop.onLoop() || s.host.InTurn() {
		return nil
	}
	err := errSimulated("Post from a goroutine of its own")
	logged := s.refused.Swap(true)
	if !logged {
		slog.Error("evloop: a post was refused", "error", err)
	}
	return err
}

func (s *simulation) finishJobs() {
	s.host.FinishJobs()
	s.endIfHalted()
}

func (s *simulation) silence() { s.loop.opts.Logger = slog.New(slog.DiscardHandler) }

func turnError(recovered any) error {
	if end, ok := recovered.(endTurn); ok {
		return end.err
	}
	return newPanicError(recovered)
}

// simulatedJob is a job as a host sees it.
type simulatedJob struct{ *job }

func (j simulatedJob) String() string { return j.site.kind + " for " + funcAt(j.site.pc).String() }

// simulatedDial is a request for a connection on the simulated network.
type simulatedDial struct {
	request
	loop             *Loop
	network, address string
	abandon          func()
	timeout          *Timer
	connected        func(transport.Connection, error)
}

// dial calls connected as a callback.
func (s *simulation) dial(ctx context.Context, at site, network, address string, connected func(transport.Connection, error)) {
	l := s.loop
	d := &simulatedDial{loop: l, network: network, address: address, connected: connected}
	var err error
	d.abandon, err = s.host.Dial(network, address, d.finish)
	if err != nil {
		// As late as a failed look-up would be, so that a client which tries again at once lets time pass.
		startJob(ctx, l, noLane, at, func(context.Context) (none transport.Connection, _ error) { return none, err }, connected)
		return
	}
	l.requests.begin(d, at)
	l.watch(ctx, &d.request)
	d.timeout = l.newInternalTimer(internalTimer, func() { d.cancel(os.ErrDeadlineExceeded) })
	d.timeout.Reset(cmp.Or(cmp.Or(l.opts.Dialer, new(net.Dialer)).Timeout, connectTimeout))
}

func (d *simulatedDial) cancel(cause error) {
	if d.inFlight() {
		d.abandon()
		d.finish(transport.Connection{}, &net.OpError{Op: "dial", Net: d.network, Addr: dialled{d.network, d.address}, Err: cause})
	}
}

func (d *simulatedDial) finish(c transport.Connection, err error) {
	l := d.loop
	l.requests.end(&d.request)
	d.timeout.Stop()
	l.enqueue(step(func() { l.invoke(d.site.pc, func() { d.connected(c, err) }) }))
}

// dialled is an address as it was given.
type dialled struct{ network, address string }

func (a dialled) Network() string { return a.network }
func (a dialled) String() string  { return a.address }

// dialUDP takes a job's time, as resolving would.
func (s *simulation) dialUDP(ctx context.Context, network, address string, done func(*UDP, error)) {
	l, at := s.loop, site{"DialUDP", funcPC(done)}
	open := func() (*UDP, error) {
		if err := l.checkStart(ctx, at.kind); err != nil {
			return nil, err
		}
		socket, err := s.host.DialUDP(network, address)
		if err != nil {
			return nil, err
		}
		return l.newUDP(socket), nil
	}
	startJob(ctx, l, noLane, at, func(context.Context) (none struct{}, _ error) { return none, nil }, func(struct{}, error) {
		u, err := open()
		switch {
		case done != nil:
			done(u, err)
		case err == nil:
			u.abort(nil)
		default:
			l.logUnclaimed(at, err)
		}
	})
}

// simulatedQuery answers a query for records of type T from the hosts' names.
func simulatedQuery[T any](network seam.Network, name string) (records []T, err error) {
	switch found := any(&records).(type) {
	case *[]netip.Addr:
		*found, err = network.LookupHost(name)
	case *[]string:
		*found, err = network.LookupAddr(name)
	default:
		err = &net.DNSError{Err: "a simulation has no such record", Name: name, IsNotFound: true}
	}
	return records, err
}
