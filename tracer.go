package evloop

import (
	"context"
	"fmt"
	"runtime/trace"
	"time"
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

// observer is the state of the diagnostics that users switch on. A loop that has none
// has no observer, and pays one branch at each of the points that would call it.
type observer struct {
	loop     *Loop
	tracer   Tracer
	watchdog *watchdog
	funcs    funcCache
	relay    uintptr // a callback that only hands over to users' code, and announces that itself

	tick  uint64
	phase Phase
	span  span          // of the phase
	late  time.Duration // the worst of the timers since the last poll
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
		l.pending.meter.lags = new(lagRecord)
	}
	if !opts.MeasureLag && opts.Tracer == nil && opts.Watchdog == nil {
		return
	}
	l.observer = &observer{loop: l, funcs: make(funcCache)}
	if opts.Tracer != nil {
		l.observer.tracer = *opts.Tracer
		l.callbacks.guarded = true
	}
	if opts.Watchdog != nil {
		l.observer.watchdog = newWatchdog(l, *opts.Watchdog)
		l.callbacks.guarded = true
	}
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
		o.loop.sampleLag(o.late)
		o.late = 0
	}
}

func (o *observer) enterCallback(pc uintptr) (s span) {
	if o.tracer.OnCallback != nil {
		s.onEnd = o.tracer.OnCallback(o.phase, o.funcs.at(pc))
	}
	if o.recording() {
		s.region = trace.StartRegion(context.Background(), o.funcs.at(pc).Name)
	}
	if o.watchdog != nil {
		o.watchdog.enter(o.phase, pc)
	}
	return s
}

// continueHere says that the callback in progress has moved to the calling goroutine,
// which keeps in heading what the watchdog knows it by.
func (o *observer) continueHere(heading *string) {
	if o != nil && o.watchdog != nil {
		o.watchdog.moveHere(heading)
	}
}

func (o *observer) leaveCallback(s span) {
	if o.watchdog != nil {
		o.watchdog.leave()
	}
	s.end()
}

func (o *observer) leaveRun() {
	o.endPhase()
	o.sampleLag()
	if o.watchdog != nil {
		o.watchdog.goroutine = "" // the next run may be on another
	}
}

func (o *observer) close() {
	if o.watchdog != nil {
		o.watchdog.close()
	}
}
