package test_test

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/evloop/evloop"
)

func TestTimersAreNeverEarly(t *testing.T) {
	l := newLoop(t, nil)
	fired := 0
	startAll := func() {
		for d := time.Duration(0); d < 3*time.Millisecond; d += 30 * time.Microsecond {
			start := time.Now()
			l.AfterFunc(d, func() {
				fired++
				if took := time.Since(start); took < d {
					t.Errorf("a timer of %v fired after %v", d, took)
				}
			})
		}
	}
	startAll()
	l.Immediate(func() {
		time.Sleep(5 * time.Millisecond) // a long callback would leave a cached clock behind
		startAll()
	})
	run(t, l)
	if fired != 200 {
		t.Errorf("%d timers fired, want 200", fired)
	}
}

func TestEqualDelaysFireInStartOrderReferencedOrNot(t *testing.T) {
	for _, virtual := range []bool{false, true} {
		l := newLoop(t, &evloop.Options{VirtualTime: virtual})
		var tr, want trace
		for i := range 20 {
			want.add(strconv.Itoa(i))
			if timer := l.AfterFunc(time.Millisecond, tr.fn(want[i])); i%2 == 0 {
				timer.Unref()
			}
		}
		run(t, l)
		tr.want(t, want...)
	}
}

func TestTimerIsInactiveInItsCallbackAndAnIntervalIsNot(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	var once, every *evloop.Timer
	once = l.AfterFunc(1, func() { tr.add(fmt.Sprint(once.Active(), once.Stop())) })
	every = l.Every(2, func() { tr.add(fmt.Sprint(every.Active(), every.Stop())) })
	run(t, l)
	tr.add(fmt.Sprint(once.Stop(), every.Stop()))
	tr.want(t, "false false", "true true", "false false")
}

func TestStoppingTheEarliestTimerDoesNotHastenTheNext(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	start := time.Now()
	const later = 8 * time.Millisecond
	l.AfterFunc(later, func() { tr.add(fmt.Sprint(time.Since(start) >= later)) })
	earliest := l.AfterFunc(later/4, nop)
	// The loop first goes to sleep for the earliest, so the kernel knows that deadline.
	l.NewPrepare(func() {
		if earliest.Active() {
			go l.Post(func() { earliest.Stop() }) //nolint:errcheck // refused only after the test
		}
	}).Unref()
	run(t, l)
	tr.want(t, "true")
}

func TestDueTimerChangedBeforeItsTurnMissesThePass(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	var stopped, closed, reset *evloop.Timer
	l.AfterFunc(0, func() {
		tr.add(fmt.Sprint(stopped.Stop(), closed.Close(), reset.Reset(0), closed.Reset(0)))
		l.AfterFunc(0, tr.fn("new"))
	})
	stopped, closed, reset = l.AfterFunc(0, tr.fn("stopped")), l.AfterFunc(0, tr.fn("closed")), l.AfterFunc(0, tr.fn("reset"))
	l.AfterFunc(0, tr.fn("untouched"))
	l.NewCheck(tr.fn("check")).Unref()
	run(t, l)
	tr.want(t, "true <nil> true false", "untouched", "check", "reset", "new")
}

func TestZeroTimersLeaveIOItsTurn(t *testing.T) {
	for _, virtual := range []bool{false, true} {
		l := newLoop(t, &evloop.Options{VirtualTime: virtual})
		var tr trace
		var timer *evloop.Timer
		timer = l.AfterFunc(0, func() { tr.add("timer"); timer.Reset(0) })
		watchReadable(t, l, readableFD(t), tr.fn("io"))
		l.Every(0, tr.fn("interval"))
		for range 3 {
			must(t, l.RunOnce())
		}
		tr.want(t, slices.Repeat([]string{"io", "timer", "interval"}, 3)...)
	}
}

func TestResetRevivesATimerAndSetsAnIntervalsPeriod(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	once, every := l.AfterFunc(time.Second, tr.stamp(l, "once")), l.Every(time.Hour, tr.stamp(l, "every"))
	every.Unref()
	run(t, l)
	tr.add(fmt.Sprint(once.Reset(5*time.Second), every.Reset(2*time.Second)))
	run(t, l)
	tr.want(t, "once 1s", "false true", "every 3s", "every 5s", "once 6s")
}

func TestNegativeDelayIsZeroAndAHugeOneSaturates(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.AfterFunc(0, tr.fn("zero"))
	l.AfterFunc(math.MinInt64, tr.fn("negative"))
	l.AfterFunc(math.MaxInt64, tr.fn("huge"))
	l.Every(math.MaxInt64, tr.fn("huge interval"))
	interval := l.Every(-1, tr.fn("negative interval"))
	must(t, l.RunOnce())
	must(t, l.RunOnce())
	interval.Stop()
	time.AfterFunc(2*time.Millisecond, l.Stop)
	run(t, l)
	tr.want(t, "zero", "negative", "negative interval", "negative interval")
}

func TestIntervalSkipsThePeriodsThatItMissed(t *testing.T) {
	l := newLoop(t, nil)
	const period, stalled = 2 * time.Millisecond, 10
	beats, start := 0, time.Now()
	l.Every(period, func() { beats++ })
	time.Sleep(stalled * period)
	for range 3 {
		must(t, l.RunOnce())
	}
	// One beat stands for the whole stall, and each of the others waits for its period.
	if took := time.Since(start); beats != 3 || took < (stalled+2)*period {
		t.Errorf("%d beats in %v", beats, took)
	}
}

func TestLoopHoldsNoReferenceToWhatIsNotStarted(t *testing.T) {
	l := newVirtualLoop(t)
	var timers []weak.Pointer[evloop.Timer]
	for i := range 200 {
		timer := l.AfterFunc(time.Duration(i%50), nop)
		if i%3 == 0 {
			timer.Stop()
		}
		timers = append(timers, weak.Make(timer))
	}
	var hook weak.Pointer[evloop.Hook]
	l.Immediate(func() { hook.Value().Stop() })
	hook = weak.Make(l.NewCheck(nop))
	run(t, l)
	runtime.GC()
	if i := slices.IndexFunc(timers, func(p weak.Pointer[evloop.Timer]) bool { return p.Value() != nil }); i >= 0 {
		t.Errorf("timer %d is still reachable", i)
	}
	if hook.Value() != nil {
		t.Error("the hook is still reachable")
	}
}
