package test_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// forEachCallbackKind runs test with each way of having a loop call fn once.
func forEachCallbackKind(t *testing.T, test func(t *testing.T, schedule func(l *evloop.Loop, fn func()))) {
	hook := func(start func(*evloop.Loop, func()) *evloop.Hook) func(*testing.T, *evloop.Loop, func()) {
		return func(_ *testing.T, l *evloop.Loop, fn func()) {
			var h *evloop.Hook
			h = start(l, func() { h.Stop(); fn() })
			l.Immediate(nop) // the hook alone would not end poll's sleep
		}
	}
	for name, schedule := range map[string]func(*testing.T, *evloop.Loop, func()){
		"timer": func(_ *testing.T, l *evloop.Loop, fn func()) { l.AfterFunc(0, fn) },
		"interval": func(_ *testing.T, l *evloop.Loop, fn func()) {
			var timer *evloop.Timer
			timer = l.Every(time.Microsecond, func() { timer.Stop(); fn() })
		},
		"idle":      hook((*evloop.Loop).NewIdle),
		"prepare":   hook((*evloop.Loop).NewPrepare),
		"check":     hook((*evloop.Loop).NewCheck),
		"immediate": func(_ *testing.T, l *evloop.Loop, fn func()) { l.Immediate(fn) },
		"tick":      func(_ *testing.T, l *evloop.Loop, fn func()) { l.NextTick(fn) },
		"microtask": func(_ *testing.T, l *evloop.Loop, fn func()) { l.Microtask(fn) },
		"post":      func(t *testing.T, l *evloop.Loop, fn func()) { must(t, l.Post(fn)) },
		"watcher": func(t *testing.T, l *evloop.Loop, fn func()) {
			var w *evloop.Watcher
			w = watchReadable(t, l, readableFD(t), func() { must(t, w.Close()); fn() })
		},
		"close": func(t *testing.T, l *evloop.Loop, fn func()) {
			h := l.NewIdle(nop)
			h.OnClose(func(error) { fn() })
			must(t, h.Close())
		},
		"done": func(t *testing.T, l *evloop.Loop, fn func()) {
			evloop.Submit(t.Context(), l, nopWork, func(int, error) { fn() })
		},
		"refusal": func(t *testing.T, l *evloop.Loop, fn func()) {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			evloop.Go(ctx, l, nopWork, func(int, error) { fn() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(l *evloop.Loop, fn func()) { schedule(t, l, fn) })
		})
	}
}

// scheduleAround puts fn between two bystanders of its kind, whichever way the kind is ordered.
func scheduleAround(l *evloop.Loop, schedule func(*evloop.Loop, func()), tr *trace, fn func()) {
	schedule(l, tr.fn("bystander"))
	schedule(l, fn)
	schedule(l, tr.fn("bystander"))
}

func TestAnyCallbackCanPostStopAndClose(t *testing.T) {
	forEachCallbackKind(t, func(t *testing.T, schedule func(*evloop.Loop, func())) {
		l := newLoop(t, nil)
		var tr trace
		victim := l.AfterFunc(2*patience, nop)
		victim.OnClose(func(error) { tr.add("closed") })
		l.Hold()
		scheduleAround(l, schedule, &tr, func() {
			must(t, l.Post(tr.fn("posted")))
			must(t, victim.Close())
			l.Stop()
		})
		run(t, l)
		for deadline := time.Now().Add(patience); len(tr) < 4 && time.Now().Before(deadline); {
			must(t, l.RunNoWait())
		}
		slices.Sort(tr)
		tr.want(t, "bystander", "bystander", "closed", "posted")
	})
}

func TestOnPanicTakesAnyCallbacksPanicAndTheLoopCarriesOn(t *testing.T) {
	forEachCallbackKind(t, func(t *testing.T, schedule func(*evloop.Loop, func())) {
		var tr trace
		l := newLoop(t, &evloop.Options{OnPanic: func(e *evloop.PanicError) {
			tr.add(e.Error())
			wantMention(t, string(e.Stack), "TestOnPanicTakesAny", "panic(")
		}})
		scheduleAround(l, schedule, &tr, func() { l.NextTick(tr.fn("its tick")); panic("boom") })
		run(t, l)
		slices.Sort(tr)
		tr.want(t, "bystander", "bystander", "evloop: panic: boom", "its tick")
	})
}

func TestPanicLeavesRunAndLosesNoOtherCallback(t *testing.T) {
	forEachCallbackKind(t, func(t *testing.T, schedule func(*evloop.Loop, func())) {
		l := newLoop(t, nil)
		var tr trace
		scheduleAround(l, schedule, &tr, func() { l.NextTick(tr.fn("its tick")); panic("boom") })
		if got := panicOf(func() { run(t, l) }); got != "boom" {
			t.Errorf("Run panicked with %v", got)
		}
		l.Immediate(nop) // so that poll does not sleep ahead of a check hook
		run(t, l)
		slices.Sort(tr)
		tr.want(t, "bystander", "bystander", "its tick")
	})
}

func TestCloseAfterAPanicDeliversWhatIsOwed(t *testing.T) {
	forEachCallbackKind(t, func(t *testing.T, schedule func(*evloop.Loop, func())) {
		l := newLoop(t, nil)
		var tr trace
		l.AfterFunc(2*patience, nop).OnClose(func(error) { tr.add("aborted") })
		scheduleAround(l, schedule, new(trace), func() { must(t, l.Post(tr.fn("posted"))); panic("boom") })
		wantMention(t, panicOf(func() { run(t, l) }), "boom")
		must(t, l.Close())
		tr.want(t, "posted", "aborted")
	})
}

func TestTicksAndMicrotasksFollowEveryCallback(t *testing.T) {
	forEachCallbackKind(t, func(t *testing.T, schedule func(*evloop.Loop, func())) {
		l := newLoop(t, nil)
		var tr trace
		callback := func() {
			tr.add("callback")
			l.NextTick(func() { tr.add("tick"); l.Microtask(tr.fn("microtask")) })
		}
		schedule(l, callback)
		schedule(l, callback)
		run(t, l)
		if strings.HasSuffix(t.Name(), "/tick") || strings.HasSuffix(t.Name(), "/microtask") {
			tr.want(t, "callback", "callback", "tick", "tick", "microtask", "microtask") // one drain
		} else {
			tr.want(t, "callback", "tick", "microtask", "callback", "tick", "microtask")
		}
	})
}

func TestTicksPrecedeMicrotasksUnlessAMicrotaskQueuedThem(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.Immediate(func() {
		l.Microtask(func() { tr.add("m1"); l.NextTick(tr.fn("t3")); l.Microtask(tr.fn("m3")) })
		l.Microtask(tr.fn("m2"))
		l.NextTick(func() { tr.add("t1"); l.NextTick(tr.fn("t2")) })
	})
	l.Immediate(tr.fn("next"))
	run(t, l)
	tr.want(t, "t1", "t2", "m1", "m2", "m3", "t3", "next")
}

func TestNilArgumentPanicsAtTheCallNamingIt(t *testing.T) {
	l := newLoop(t, nil)
	ctx, stopped := t.Context(), l.NewIdle(nop)
	stopped.Stop()
	var noContext context.Context
	for message, call := range map[string]func(){
		"AfterFunc: nil callback":    func() { l.AfterFunc(0, nil) },
		"Every: nil callback":        func() { l.Every(0, nil) },
		"NewIdle: nil callback":      func() { l.NewIdle(nil) },
		"NewPrepare: nil callback":   func() { l.NewPrepare(nil) },
		"NewCheck: nil callback":     func() { l.NewCheck(nil) },
		"Immediate: nil callback":    func() { l.Immediate(nil) },
		"NextTick: nil callback":     func() { l.NextTick(nil) },
		"Microtask: nil callback":    func() { l.Microtask(nil) },
		"OnClose: nil callback":      func() { stopped.OnClose(nil) },
		"Post: nil callback":         func() { _ = l.Post(nil) },
		"Call: nil callback":         func() { _ = l.Call(ctx, nil) },
		"Watch: nil callback":        func() { _, _ = l.Watch(0, evloop.Readable, nil) },
		"Submit: nil work callback":  func() { evloop.Submit[int](ctx, l, nil, nil) },
		"Compute: nil work callback": func() { evloop.Compute[int](ctx, l, nil, nil) },
		"Go: nil work callback":      func() { evloop.Go[int](ctx, l, nil, nil) },
		"Run: nil context":           func() { _ = l.Run(noContext) },
		"Call: nil context":          func() { _ = l.Call(noContext, nop) },
		"Submit: nil context":        func() { evloop.Submit(noContext, l, nopWork, nil) },
	} {
		wantMention(t, panicOf(call), message)
	}
	if l.Alive() {
		t.Error("a refused call left work behind")
	}
}
