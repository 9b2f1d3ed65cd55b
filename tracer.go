package evloop

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/trace"
	"time"

	"github.com/evloop/evloop/internal/inspect"
)

// Phase is a part of the tick.
type Phase uint8

// The phases, in the order of the tick.
const (
	// PhaseNone is outside any tick: what [Loop.NextTick] and [Loop.Microtask] queued
	// before the run, and all that [Loop.Close] runs.
	PhaseNone Phase = iota
	PhasePending
	PhaseIdle
	PhasePrepare
	PhasePoll
	PhaseCheck
	PhaseClose
	PhaseTimers
)

var phaseNames = [...]string{"none", "pending", "idle", "prepare", "poll", "check", "close", "timers"}

// String returns the phase's name in lower case, such as "poll".
func (p Phase) String() string {
	if int(p) >= len(phaseNames) {
		return fmt.Sprintf("Phase(%d)", uint8(p))
	}
	return phaseNames[p]
}

// MarshalText returns the phase's name.
func (p Phase) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// Tracer follows a loop's phases and callbacks. Any field may be left out.
//
// Its functions run on the loop, and must neither use it, apart from the methods for
// any goroutine, nor panic. Each may return a function to be called at the end of
// what it was told of, even an end by panic, or nil.
type Tracer struct {
	// OnPhase is called as a phase begins: poll in every tick, and the others when
	// they have something to run. Ticks count from 1 over the loop's life; the timers
	// that a run fires on entry bear the number of the tick before.
	OnPhase func(tick uint64, phase Phase) (end func())
	// OnCallback is called before each callback and each turn of a [Task].
	OnCallback func(phase Phase, fn Func) (end func())
	// Regions marks phases and callbacks as regions of [runtime/trace] while an
	// execution trace is being recorded, so that "go tool trace" shows them.
	Regions bool
}

// Watchdog reports each callback, or turn of a [Task], that overruns a threshold, once,
// while it is still running. Taking its stack stops the world, for longer the more
// goroutines there are.
type Watchdog struct {
	// Threshold is how long one callback may run, in real time. The default is 100 ms.
	Threshold time.Duration
	// OnStall receives the reports, one at a time, on a goroutine that is not the
	// loop's. [Loop.Close] waits for it. By default they go to [Options.Logger].
	OnStall func(Stall)
}

// Stall is a [Watchdog]'s report.
type Stall struct {
	Phase   Phase         `json:"phase"`
	Func    Func          `json:"func"`
	Elapsed time.Duration `json:"elapsedNs"` // so far
	// Stack shows where the callback is. It is empty if the callback returned while
	// the stack was being taken, or the stacks of all goroutines exceed 64 MiB.
	Stack string `json:"stack"`
}

const defaultStallThreshold = 100 * time.Millisecond

// validate accepts a nil Watchdog.
func (w *Watchdog) validate() error {
	if w == nil {
		return nil
	}
	threshold := w.Threshold
	return defaultLimit("Watchdog.Threshold", &threshold, 0)
}

// Func identifies a callback. It is zero if there is none.
type Func struct {
	// Name includes the package's path, as in "main.(*server).handle" or, for a
	// function literal, "main.main.func1".
	Name string `json:"name"`
	// File and Line are where the function begins. They are zero if that is unknown.
	File string `json:"file"`
	Line int    `json:"line"`
}

// String returns the name and the place, as in "main.poll (/src/main.go:12)".
func (f Func) String() string {
	if f.File == "" {
		return f.Name
	}
	return fmt.Sprintf("%s (%s:%d)", f.Name, f.File, f.Line)
}

// funcAt describes the code at pc.
func funcAt(pc uintptr) Func { return Func(inspect.FuncAt(pc)) }

// observer is the state of the diagnostics that users switch on. A loop that has none
// has no observer, and pays one branch at each of the points that would call it.
type observer struct {
	loop      *Loop
	tracer    Tracer
	watchdog  *inspect.Watchdog[watchedCall]
	goroutine inspect.Goroutine // of this run, once the watchdog has needed it
	funcs     inspect.FuncCache

	tick  uint64
	phase Phase
	span  span          // of the phase
	late  time.Duration // the worst of the timers since the last poll
}

// watchedCall is what the watchdog remembers of a callback.
type watchedCall struct {
	phase Phase
	pc    uintptr
}

// span is a phase or a callback that a tracer was told of.
type span struct {
	onEnd  func()
	region *trace.Region
}

func (s span) end() {
	if s.region != nil {
		s.region.End()
	}
	if s.onEnd != nil {
		s.onEnd()
	}
}

// observe sets up what the options ask for.
func (l *Loop) observe() {
	opts := &l.opts
	if opts.MeasureLag {
		l.pending.MeasureLag()
	}
	if !opts.MeasureLag && opts.Tracer == nil && opts.Watchdog == nil {
		return
	}
	l.observer = &observer{loop: l, funcs: make(inspect.FuncCache)}
	if opts.Tracer != nil {
		l.observer.tracer = *opts.Tracer
		l.callbacks.guarded = true
	}
	if opts.Watchdog != nil {
		l.observer.watchdog = l.newWatchdog(*opts.Watchdog)
		l.callbacks.guarded = true
	}
}

func (l *Loop) newWatchdog(opts Watchdog) *inspect.Watchdog[watchedCall] {
	if opts.OnStall == nil {
		opts.OnStall = l.logStall
	}
	return inspect.NewWatchdog(cmp.Or(opts.Threshold, defaultStallThreshold), func(c watchedCall, elapsed time.Duration, stack string) {
		opts.OnStall(Stall{c.phase, funcAt(c.pc), elapsed, stack})
	})
}

func (l *Loop) logStall(s Stall) {
	l.logStuck(slog.LevelWarn, "evloop: a callback is blocking the loop",
		"phase", s.Phase.String(), "func", s.Func.String(), "elapsed", s.Elapsed, "stack", s.Stack)
}

// logStuck logs from another goroutine while the loop is stuck. The logger may be what it
// is stuck in, or write to one of its streams, and then the report goes to standard error.
func (l *Loop) logStuck(level slog.Level, message string, args ...any) {
	const patience = time.Second
	logged := make(chan bool, 1)
	go catch(func() { l.logger().Log(context.Background(), level, message, args...) }, func(panicked *PanicError) {
		logged <- panicked == nil
	})
	select {
	case ok := <-logged:
		if ok {
			return
		}
	case <-time.After(patience):
	}
	slog.New(slog.NewTextHandler(os.Stderr, nil)).Log(context.Background(), level, message, args...)
}

// enterPhase is called by each phase once it has found something to do.
func (l *Loop) enterPhase(phase Phase) {
	if l.observer != nil {
		l.observer.enterPhase(phase)
	}
}

func (o *observer) enterPhase(phase Phase) {
	l := o.loop
	if phase == o.phase && l.counts.ticks == o.tick || !l.isOpen() {
		return
	}
	o.endPhase()
	if phase == PhasePoll {
		o.sampleLag()
	}
	o.tick, o.phase = l.counts.ticks, phase
	if o.tracer.OnPhase != nil {
		o.span.onEnd = o.tracer.OnPhase(o.tick, phase)
	}
	if o.recording() {
		o.span.region = trace.StartRegion(context.Background(), "evloop "+phase.String())
	}
}

func (o *observer) endPhase() {
	ended := o.span
	o.phase, o.span = PhaseNone, span{}
	ended.end()
}

func (o *observer) recording() bool { return o.tracer.Regions && trace.IsEnabled() }

// enterTimer is called before t fires, while it still has the deadline that it met.
func (o *observer) enterTimer(t *Timer) {
	o.enterPhase(PhaseTimers)
	if o.loop.opts.MeasureLag {
		if t.role == realTimeTimer || !o.loop.clock.isVirtual {
			o.late = max(o.late, time.Duration(t.now()-t.when))
		}
	}
}

func (o *observer) sampleLag() {
	if o.loop.opts.MeasureLag {
		o.loop.pending.SampleLag(o.late)
		o.late = 0
	}
}

func (o *observer) enterCallback(pc uintptr) (s span) {
	if o.tracer.OnCallback != nil {
		s.onEnd = o.tracer.OnCallback(o.phase, Func(o.funcs.At(pc)))
	}
	if o.recording() {
		s.region = trace.StartRegion(context.Background(), o.funcs.At(pc).Name)
	}
	if o.watchdog != nil {
		o.watchdog.Enter(watchedCall{o.phase, pc}, identify(&o.goroutine))
	}
	return s
}

// continueHere says that the callback in progress has moved to the calling goroutine,
// which keeps in known what the watchdog knows it by.
func (l *Loop) continueHere(known *inspect.Goroutine) {
	if o := l.observer; o != nil && o.watchdog != nil {
		o.watchdog.MoveTo(identify(known))
	}
}

// identify returns the calling goroutine, which is slow to find and so is kept in known.
func identify(known *inspect.Goroutine) inspect.Goroutine {
	if *known == "" {
		*known = inspect.CurrentGoroutine()
	}
	return *known
}

func (o *observer) leaveCallback(s span) {
	if o.watchdog != nil {
		o.watchdog.Leave()
	}
	s.end()
}

func (o *observer) leaveRun() {
	o.endPhase()
	o.sampleLag()
	o.goroutine = "" // the next run may be on another
}

func (o *observer) close() {
	if o.watchdog != nil {
		o.watchdog.Close()
	}
}
