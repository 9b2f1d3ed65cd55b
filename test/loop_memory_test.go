package test_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/testbuild"
	"github.com/evloop/evloop/internal/testos"
)

func TestCoreAllocationLimits(t *testing.T) {
	testos.SkipIf(t, !goid.Fast, "telling goroutines apart allocates on this architecture")
	if testbuild.With("-race", "true") {
		t.Skip("the race detector allocates")
	}
	// Each case prepares a loop and returns what to do before each run of it.
	for _, c := range []struct {
		name    string
		limit   float64
		prepare func(*testing.T, *evloop.Loop) func()
	}{
		{"tick", 0, func(_ *testing.T, l *evloop.Loop) func() {
			l.NewIdle(nop)
			l.NewPrepare(nop)
			l.NewCheck(l.Stop)
			l.Every(0, nop)
			return func() { l.NextTick(nop); l.Microtask(nop) }
		}},
		{"Post", 0, func(_ *testing.T, l *evloop.Loop) func() {
			return func() { _ = l.Post(nop) }
		}},
		{"Reset", 0, func(_ *testing.T, l *evloop.Loop) func() {
			timer := l.AfterFunc(0, nop)
			return func() { timer.Reset(time.Second); timer.Reset(time.Hour); timer.Reset(0) }
		}},
		{"readiness", 0, func(t *testing.T, l *evloop.Loop) func() {
			if testbuild.With("-tags", "kqueuemodel") {
				t.Skip("the model allocates")
			}
			watchReadable(t, l, readableFD(t), l.Stop)
			return nop
		}},
		{"timer", 1, func(_ *testing.T, l *evloop.Loop) func() {
			return func() { l.AfterFunc(0, nop) }
		}},
		{"Submit", 2, func(t *testing.T, l *evloop.Loop) func() {
			return func() { evloop.Submit(t.Context(), l, nopWork, func(int, error) {}) }
		}},
		{"Go", 2, func(t *testing.T, l *evloop.Loop) func() {
			return func() { evloop.Go(t.Context(), l, nopWork, func(int, error) {}) }
		}},
	} {
		for name, opts := range map[string]*evloop.Options{"": nil, " with OnPanic": {OnPanic: func(e *evloop.PanicError) { t.Error(e) }}} {
			t.Run(c.name+name, func(t *testing.T) {
				l := newLoop(t, opts)
				start := c.prepare(t, l)
				got := testing.AllocsPerRun(200, func() {
					start()
					if err := l.Run(context.Background()); err != nil {
						t.Fatal(err)
					}
				})
				if got > c.limit {
					t.Errorf("%v allocations, want at most %v", got, c.limit)
				}
			})
		}
	}
}

func TestBurstsGiveTheirMemoryBack(t *testing.T) {
	if testbuild.With("-race", "true") {
		t.Skip("too slow with the race detector, and nothing here is concurrent")
	}
	// Keeping even one word for each item would pass the allowance.
	const burst, allowance = 80_000, 400 << 10
	for name, add := range map[string]func(*evloop.Loop, time.Duration){
		"posts":          func(l *evloop.Loop, _ time.Duration) { _ = l.Post(nop) },
		"ticks":          func(l *evloop.Loop, _ time.Duration) { l.NextTick(nop) },
		"immediates":     func(l *evloop.Loop, _ time.Duration) { l.Immediate(nop) },
		"timers":         func(l *evloop.Loop, d time.Duration) { l.AfterFunc(d, nop) },
		"stopped timers": func(l *evloop.Loop, d time.Duration) { l.AfterFunc(time.Hour+d, nop).Stop() },
		"closes":         func(l *evloop.Loop, _ time.Duration) { _ = l.NewIdle(nop).Close() },
		"jobs":           func(l *evloop.Loop, _ time.Duration) { evloop.Submit(context.Background(), l, nopWork, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			l := newVirtualLoop(t)
			before := liveHeapBytes()
			for i := range burst {
				add(l, time.Duration(i))
			}
			run(t, l)
			if kept := liveHeapBytes() - before; kept > allowance {
				t.Errorf("%d bytes are kept", kept)
			}
			runtime.KeepAlive(l)
		})
	}
}
