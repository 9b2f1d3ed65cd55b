package test_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestLoopWithoutWorkReturnsWithNoCallback(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.AfterFunc(0, tr.fn("timer")).Unref()
	l.NewIdle(tr.fn("idle")).Unref()
	l.Immediate(tr.fn("immediate")).Unref()
	run(t, l)
	must(t, l.RunOnce())
	must(t, l.RunNoWait())
	tr.want(t)
}

func TestEachKindOfWorkKeepsTheLoopAliveUntilItIsDone(t *testing.T) {
	for name, start := range map[string]func(*evloop.Loop){
		"timer":          func(l *evloop.Loop) { l.AfterFunc(time.Millisecond, nop) },
		"immediate":      func(l *evloop.Loop) { l.Immediate(nop) },
		"post":           func(l *evloop.Loop) { _ = l.Post(nop) },
		"job":            func(l *evloop.Loop) { evloop.Submit(t.Context(), l, nopWork, nil) },
		"close callback": func(l *evloop.Loop) { _ = l.NewIdle(nop).Close() },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			start(l)
			if !l.Alive() {
				t.Error("not alive before the run")
			}
			run(t, l)
			if l.Alive() {
				t.Error("alive after the run")
			}
		})
	}
}

func TestRefIsAFlagThatSurvivesARestart(t *testing.T) {
	l := newLoop(t, nil)
	h := l.NewCheck(nop)
	h.Ref()
	h.Ref()
	h.Unref()
	h.Stop()
	h.Start()
	if l.Alive() || !h.Active() {
		t.Errorf("unreferenced: alive %v, active %v", l.Alive(), h.Active())
	}
	h.Unref()
	h.Ref()
	if !l.Alive() {
		t.Error("one Ref did not undo two calls of Unref")
	}
}

func TestRunBeginsWithATimerPassAndAWholeTickFollows(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.NewCheck(tr.fn("check")).Unref()
	l.AfterFunc(0, tr.fn("timer"))
	run(t, l)
	tr.want(t, "timer", "check")
}

func TestRunOnceSleepsForATimerAndRunNoWaitDoesNot(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	timer := l.AfterFunc(patience, tr.fn("timer"))
	must(t, l.RunNoWait())
	tr.want(t)
	timer.Reset(2 * time.Millisecond)
	must(t, l.RunOnce())
	tr.want(t, "timer")
}

func TestRunOnceDoesNotSleepIfTheTickBeganWithWork(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.AfterFunc(time.Hour, tr.fn("timer"))
	must(t, l.Post(tr.fn("post")))
	must(t, l.RunOnce())
	var idle *evloop.Hook
	idle = l.NewIdle(func() { tr.add("idle"); idle.Stop() })
	must(t, l.RunOnce())
	tr.want(t, "post", "idle")
}

// The cancellation stands for a completion that arrives just after the run has begun.
func TestRunOnceDoesNotSleepAfterWorkThatCameAsItBegan(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.AfterFunc(time.Hour, tr.fn("timer"))
	ctx, cancel := context.WithCancel(t.Context())
	l.OnCancel(ctx, func(error) { tr.add("cancelled") })
	cancel()
	must(t, l.RunOnce())
	tr.want(t, "cancelled")
}

func TestStopLetsTheTickFinish(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.NewPrepare(func() {
		l.AfterFunc(0, tr.fn("timer"))
		l.Stop()
	})
	l.NewCheck(tr.fn("check"))
	run(t, l)
	run(t, l)
	tr.want(t, "check", "timer", "check", "timer")
}

func TestStopBeforeRunEndsOnlyThatRun(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.AfterFunc(0, tr.fn("timer"))
	l.Stop()
	run(t, l)
	tr.want(t)
	run(t, l)
	tr.want(t, "timer")
}

func TestStopReleaseAndCancelEachWakeTheLoop(t *testing.T) {
	inEachSleep(t, func(t *testing.T, l *evloop.Loop) {
		var waker func()
		l.NewPrepare(func() {
			if waker != nil {
				go waker()
				waker = nil
			}
		}).Unref()
		for range 100 {
			release := l.Hold()
			waker = l.Stop
			run(t, l)

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			waker = cancel
			wantErr(t, l.Run(ctx), context.Canceled)
			cancel()

			waker = release
			run(t, l)
		}
	})
}

func TestRunEndsWithItsContextAndCanBeCalledAgain(t *testing.T) {
	l := newLoop(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	beats, onBeat := 0, func() { cancel() }
	interval := l.Every(time.Millisecond, func() { beats++; onBeat() })
	wantErr(t, l.Run(ctx), context.Canceled)
	wantErr(t, l.Run(ctx), context.Canceled)
	onBeat = func() { interval.Stop() }
	run(t, l)
	if beats != 2 {
		t.Errorf("%d beats, want 2", beats)
	}
}

func TestRunningLoopCannotBeRunOrClosed(t *testing.T) {
	l := newLoop(t, nil)
	tryAll := func() {
		for _, err := range []error{l.Run(t.Context()), l.RunOnce(), l.RunNoWait(), l.Close()} {
			wantErr(t, err, evloop.ErrRunning)
		}
	}
	runInBackground(t, l)
	must(t, l.Call(t.Context(), tryAll))
	tryAll()
}

func TestNegativeLoopLimitsAreRefusedByName(t *testing.T) {
	checkLeaks(t)
	for name, opts := range map[string]*evloop.Options{"MaxPosts": {MaxPosts: -1}, "MaxGo": {MaxGo: -1}} {
		_, err := evloop.New(opts)
		wantMention(t, err, name, "negative")
	}
}

func TestErrClosedMatchesPackageNet(t *testing.T) {
	wantErr(t, evloop.ErrClosed, net.ErrClosed)
	wantMention(t, evloop.ErrClosed, "closed")
}

func TestIdleLoopNeitherTicksNorUsesCPU(t *testing.T) {
	inEachSleep(t, func(t *testing.T, l *evloop.Loop) {
		// Work of each kind comes first, since what it leaves behind must be quiet too.
		l.AfterFunc(time.Millisecond, nop)
		evloop.Submit(t.Context(), l, nopWork, nil)
		run(t, l)

		ticks := 0
		l.NewCheck(func() { ticks++ })
		const window = 40 * time.Millisecond
		// A spin shows in every window, and the runtime's housekeeping in few.
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), window)
			ticks = 0
			before := testos.CPUTime(t)
			wantErr(t, l.Run(ctx), context.DeadlineExceeded)
			cancel()
			if ticks > 1 {
				t.Fatalf("%d ticks with nothing to do", ticks)
			}
			if testos.CPUTime(t)-before < window/20 {
				return
			}
		}
		t.Error("the process used CPU in every window")
	})
}

func TestIdleLoopLeavesItsOnlyProcessorToAnHTTPServer(t *testing.T) {
	useProcessors(t, 1)
	inEachSleep(t, func(t *testing.T, l *evloop.Loop) {
		runInBackground(t, l)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "served")
		}))
		defer server.Close()
		for range 20 {
			resp, err := server.Client().Get(server.URL)
			must(t, err)
			body, err := io.ReadAll(resp.Body)
			must(t, errors.Join(err, resp.Body.Close()))
			wantMention(t, string(body), "served")
		}
	})
}

func TestLoopThatNeverSleepsSharesItsOnlyProcessor(t *testing.T) {
	useProcessors(t, 1)
	l := newLoop(t, nil)
	// Counted in ticks, and by the best of many jobs, so that load does not matter.
	// Waiting to be preempted would take tens of thousands every time.
	ticks, fewest := 0, math.MaxInt
	l.NewIdle(func() { ticks++ })
	for range 50 {
		ticks = 0
		evloop.Submit(t.Context(), l, nopWork, func(int, error) { l.Stop() })
		run(t, l)
		fewest = min(fewest, ticks)
	}
	if fewest > 5000 {
		t.Errorf("the quickest job took %d ticks", fewest)
	}
}

func TestLocalIsOneVariableForEachLoopAndType(t *testing.T) {
	type count int
	type other int
	a, b := newLoop(t, nil), newLoop(t, nil)
	*evloop.Local[count](a) = 7
	if got := *evloop.Local[count](a); got != 7 {
		t.Errorf("the variable holds %d, want 7", got)
	}
	if *evloop.Local[other](a) != 0 || *evloop.Local[count](b) != 0 {
		t.Error("another type or loop shares the variable")
	}
}
