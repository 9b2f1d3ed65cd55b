package test_test

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// blockLoop blocks a running loop in a post until the result is called.
func blockLoop(t *testing.T, l *evloop.Loop) (unblock func()) {
	t.Helper()
	entered := make(chan struct{})
	gate, unblock := context.WithCancel(t.Context())
	must(t, l.Post(func() {
		close(entered)
		<-gate.Done()
	}))
	await(t, entered)
	return unblock
}

// awaitStats returns the first snapshot that satisfies ok.
func awaitStats(t *testing.T, l *evloop.Loop, ok func(evloop.Stats) bool) evloop.Stats {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		if s := l.Stats(); ok(s) {
			return s
		} else if time.Now().After(deadline) {
			t.Fatalf("the stats never got there: %+v", s)
		}
	}
}

func TestStatsCountTicksAndEvents(t *testing.T) {
	l := newLoop(t, nil)
	w, err := l.Watch(readableFD(t), evloop.Readable, func(evloop.Events) {})
	must(t, err)
	must(t, l.Post(func() {}))
	must(t, l.Post(func() {}))
	for range 3 {
		must(t, l.RunNoWait())
	}
	must(t, w.Close())
	if s := l.Stats(); s.Ticks != 3 || s.Events != 3+2 {
		t.Errorf("%d ticks and %d events, want 3 and 5", s.Ticks, s.Events)
	}
}

func TestStatsFollowALoopThatNeverSleeps(t *testing.T) {
	testos.SkipIf(t, !testos.Unix, "the clock is too coarse to see this loop's busy time")
	l := newLoop(t, nil)
	var ticks uint64
	l.NewIdle(func() {
		ticks++
		if behind := ticks - l.Stats().Ticks; behind > 256 {
			t.Fatalf("%d ticks behind at tick %d", behind, ticks)
		}
		if ticks == 2000 {
			l.Stop()
		}
	})
	run(t, l)
	if s := l.Stats(); s.Ticks != ticks || s.Idle != 0 || s.Utilization(evloop.Stats{}) != 1 {
		t.Errorf("after %d ticks: %+v", ticks, s)
	}
}

func TestStatsAreExactWhenTicksAreSlow(t *testing.T) {
	l := newLoop(t, nil)
	var ticks uint64
	l.NewIdle(func() {
		if ticks++; l.Stats().Ticks != ticks {
			t.Fatalf("tick %d reads as %d", ticks, l.Stats().Ticks)
		}
		if time.Sleep(100 * time.Microsecond); ticks == 40 {
			l.Stop()
		}
	})
	run(t, l)
}

func TestStatsCountHandlesByKind(t *testing.T) {
	l := newLoop(t, nil)
	want := func(want map[string]int) {
		t.Helper()
		if got := l.Stats().Handles; !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	l.AfterFunc(0, func() {})
	l.AfterFunc(time.Hour, func() {}).Reset(time.Minute)
	l.AfterFunc(time.Hour, func() {}).Stop()
	l.Every(0, func() {})
	l.NewCheck(func() {}).Start()
	l.NewIdle(func() {}).Stop()
	w, err := l.Watch(readableFD(t), evloop.Readable, func(evloop.Events) {})
	must(t, err)
	want(map[string]int{"timer": 3, "hook": 1, "watcher": 1})

	must(t, w.SetEvents(0))
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		s.SetIdleTimeout(time.Hour) // the library's own timers are not counted
		l.Stop()
	})
	must(t, err)
	peer, err := net.Dial("tcp", ln.Addr().String())
	must(t, err)
	defer peer.Close()
	run(t, l)
	want(map[string]int{"timer": 2, "hook": 1, "watcher": 1, "listener": 1, "stream": 1})

	must(t, l.Close())
	want(nil)
}

func TestStatsCountBufferedBytes(t *testing.T) {
	l := newLoop(t, nil)
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		_, err := s.Write([]byte("hello"))
		must(t, err)
		if got := l.Stats().Buffered; got != 5 {
			t.Errorf("%d bytes are buffered, want 5", got)
		}
		s.Flush(func(error) { l.Stop() })
	})
	must(t, err)
	peer, err := net.Dial("tcp", ln.Addr().String())
	must(t, err)
	defer peer.Close()
	run(t, l)
	if got := l.Stats().Buffered; got != 0 {
		t.Errorf("%d bytes are buffered after Flush", got)
	}
}

func TestStatsSplitTimeAndIncludeWhatIsInProgress(t *testing.T) {
	const span = 20 * time.Millisecond
	for _, name := range []string{"without descriptors", "with a timer"} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			if name == "with a timer" {
				l.AfterFunc(time.Hour, func() {})
			}
			time.Sleep(span)
			if s := l.Stats(); s.Busy != 0 || s.Idle != 0 || s.Utilization(s) != 0 {
				t.Errorf("before the first run: %+v", s)
			}
			began := time.Now()
			stop := runInBackground(t, l)

			asleep := awaitStats(t, l, func(s evloop.Stats) bool { return s.Idle > span })
			later := awaitStats(t, l, func(s evloop.Stats) bool { return s.Idle > asleep.Idle+span })
			if u := later.Utilization(asleep); u != 0 {
				t.Errorf("utilisation while asleep is %v", u)
			}

			unblock := blockLoop(t, l)
			stuck := l.Stats()
			later = awaitStats(t, l, func(s evloop.Stats) bool { return s.Busy > stuck.Busy+span })
			if u := later.Utilization(stuck); u != 1 {
				t.Errorf("utilisation while stuck is %v", u)
			}
			unblock()
			stop()

			elapsed := time.Since(began)
			time.Sleep(span)
			if s := l.Stats(); s.Busy+s.Idle > elapsed {
				t.Errorf("%v busy and %v idle in a run of %v", s.Busy, s.Idle, elapsed)
			}
		})
	}
}

func TestStatsShowTheQueuesOfAStuckLoop(t *testing.T) {
	l := newLoop(t, nil)
	finish := make(chan struct{})
	evloop.Go(t.Context(), l, func(context.Context) (int, error) { <-finish; return 0, nil }, nil)
	l.Immediate(func() {})
	must(t, l.Post(func() {
		close(finish)
		for range 3 {
			must(t, l.Post(func() {}))
		}
		release := l.Hold()
		defer release()
		s := awaitStats(t, l, func(s evloop.Stats) bool { return s.Completions == 1 })
		if s.Posts != 4 || s.Requests != 1 || s.GoCalls != 1 || s.Immediates != 1 || s.Holds != 1 {
			t.Errorf("%+v", s)
		}
	}))
	must(t, l.Post(func() {}))
	run(t, l)
	if s := l.Stats(); s.Posts+s.Completions+s.Requests+s.GoCalls+s.Immediates+s.Holds != 0 {
		t.Errorf("after the run: %+v", s)
	}
}

func TestStatsShowAFullPool(t *testing.T) {
	const wait = 10 * time.Millisecond
	l := newLoop(t, &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 2})})
	gate, open := context.WithCancel(t.Context())
	defer open()
	for range 5 {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) { <-gate.Done(); return 0, nil }, nil)
	}
	full := awaitStats(t, l, func(s evloop.Stats) bool {
		return s.Pool.Blocking.Running == 2 && s.Pool.Blocking.OldestWait > wait
	}).Pool
	if b := full.Blocking; b.Slots != 2 || b.Queued != 3 || b.Waited != 3 || b.Timed != 0 || full.Compute.Waited != 0 {
		t.Errorf("while full: %+v", full)
	}
	open()
	run(t, l)
	b := l.Stats().Pool.Blocking
	if b.Running+b.Queued != 0 || b.OldestWait != 0 || b.Waited != 3 || b.Timed != 3 || b.Wait < wait {
		t.Errorf("afterwards: %+v", b)
	}
}

func TestStatsSampleTheWaitsOfABurst(t *testing.T) {
	const jobs = 20000
	l := newLoop(t, &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1})})
	gate, open := context.WithCancel(t.Context())
	for range 1 + jobs {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) { <-gate.Done(); return 0, nil }, nil)
	}
	open()
	run(t, l)
	if b := l.Stats().Pool.Blocking; b.Waited != jobs || b.Timed < jobs/256 || b.Timed >= jobs {
		t.Errorf("%+v", b)
	}
}

func TestStatsSurviveJSON(t *testing.T) {
	l := newLoop(t, &evloop.Options{MeasureLag: true})
	l.AfterFunc(time.Hour, func() {})
	must(t, l.RunNoWait())
	want := l.Stats()
	text, err := json.Marshal(want)
	must(t, err)
	var got evloop.Stats
	must(t, json.Unmarshal(text, &got))
	if !reflect.DeepEqual(got, want) || !strings.Contains(string(text), `"handles":{"timer":1}`) {
		t.Errorf("%+v became %s", want, text)
	}
}

func TestStatsNeverGoBackwardsUnderLoad(t *testing.T) {
	l := newLoop(t, &evloop.Options{MeasureLag: true, Watchdog: &evloop.Watchdog{Threshold: time.Hour}})
	var again func(int, error)
	again = func(_ int, err error) {
		if err != nil {
			return
		}
		l.AfterFunc(0, func() {})
		evloop.Submit(context.Background(), l, func(context.Context) (int, error) { return 0, nil }, again)
	}
	again(0, nil)
	runInBackground(t, l)
	var last evloop.Stats
	awaitStats(t, l, func(s evloop.Stats) bool {
		if s.Ticks < last.Ticks || s.Events < last.Events || s.Busy < last.Busy || s.Idle < last.Idle {
			t.Fatalf("%+v came after %+v", s, last)
		}
		l.ResetLag()
		last = s
		return s.Events > 5000
	})
}

func TestLagLeavesAnIdleLoopAsleepAndReportsAStall(t *testing.T) {
	const stall = 200 * time.Millisecond
	l := newLoop(t, &evloop.Options{MeasureLag: true})
	runInBackground(t, l)
	asleep := awaitStats(t, l, func(s evloop.Stats) bool { return s.Idle > 0 })
	l.ResetLag()
	s := awaitStats(t, l, func(s evloop.Stats) bool { return s.Idle > 50*time.Millisecond })
	if s.Ticks != asleep.Ticks || s.Busy != asleep.Busy || s.Lag != (evloop.Lag{}) {
		t.Errorf("an idle loop went from %+v to %+v", asleep, s)
	}

	unblock := blockLoop(t, l)
	awaitStats(t, l, func(s evloop.Stats) bool { return s.Lag.Max >= stall })
	unblock()
	s = awaitStats(t, l, func(s evloop.Stats) bool { return s.Lag.Count > 0 })
	if s.Lag.P99 < stall || s.Lag.Max > s.Busy {
		t.Errorf("after a stall of %v: %+v", stall, s)
	}
}

// callbackKinds has a way to get fn called once in each phase.
var callbackKinds = []struct {
	name  string
	phase evloop.Phase
	start func(t *testing.T, l *evloop.Loop, fn func())
}{
	{"tick", evloop.PhaseNone, func(_ *testing.T, l *evloop.Loop, fn func()) { l.NextTick(fn) }},
	{"post", evloop.PhasePending, func(t *testing.T, l *evloop.Loop, fn func()) { must(t, l.Post(fn)) }},
	{"job", evloop.PhasePending, func(t *testing.T, l *evloop.Loop, fn func()) {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) { return 0, nil }, func(int, error) { fn() })
	}},
	{"idle", evloop.PhaseIdle, func(_ *testing.T, l *evloop.Loop, fn func()) { hookOnce(l.NewIdle, fn) }},
	{"prepare", evloop.PhasePrepare, func(_ *testing.T, l *evloop.Loop, fn func()) { hookOnce(l.NewPrepare, fn) }},
	{"watcher", evloop.PhasePoll, func(t *testing.T, l *evloop.Loop, fn func()) {
		var w *evloop.Watcher
		w, err := l.Watch(readableFD(t), evloop.Readable, func(evloop.Events) { w.Close(); fn() })
		must(t, err)
	}},
	{"immediate", evloop.PhaseCheck, func(_ *testing.T, l *evloop.Loop, fn func()) { l.Immediate(fn) }},
	{"close", evloop.PhaseClose, func(t *testing.T, l *evloop.Loop, fn func()) {
		h := l.NewCheck(func() {})
		h.OnClose(func(error) { fn() })
		must(t, h.Close())
	}},
	{"timer", evloop.PhaseTimers, func(_ *testing.T, l *evloop.Loop, fn func()) { l.AfterFunc(0, fn) }},
}

func hookOnce(newHook func(func()) *evloop.Hook, fn func()) {
	var h *evloop.Hook
	h = newHook(func() { h.Stop(); fn() })
}

func TestLagSeesEveryKindOfCallback(t *testing.T) {
	const stall = 5 * time.Millisecond
	for _, kind := range callbackKinds {
		t.Run(kind.name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{MeasureLag: true})
			kind.start(t, l, func() { time.Sleep(stall) })
			run(t, l)
			if lag := l.Stats().Lag; lag.P99 < stall {
				t.Errorf("%+v", lag)
			}
		})
	}
}

func TestLagIncludesALateTimer(t *testing.T) {
	const late = 20 * time.Millisecond
	l := newLoop(t, &evloop.Options{MeasureLag: true})
	l.AfterFunc(0, func() {})
	time.Sleep(late)
	run(t, l)
	if lag := l.Stats().Lag; lag.Max < late {
		t.Errorf("%+v", lag)
	}
}

func TestLagIsOffByDefault(t *testing.T) {
	l := newLoop(t, nil)
	l.AfterFunc(0, func() {})
	run(t, l)
	if lag := l.Stats().Lag; lag != (evloop.Lag{}) {
		t.Errorf("%+v", lag)
	}
	l.ResetLag()
}
