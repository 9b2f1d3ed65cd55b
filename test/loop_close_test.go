package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// oneOfEachHandle returns a started handle of each kind in the core.
func oneOfEachHandle(t *testing.T, l *evloop.Loop, fn func()) []evloop.Handle {
	return []evloop.Handle{
		l.AfterFunc(0, fn), l.Every(0, fn), l.NewIdle(fn), l.NewPrepare(fn), l.NewCheck(fn),
		inEveryPoll(t, l, fn),
	}
}

func TestClosedHandlesFallSilentAndReportNewestFirst(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	for i, h := range oneOfEachHandle(t, l, tr.fn("callback")) {
		h.OnClose(func(err error) { tr.add(fmt.Sprint(i, err)) })
		h.Unref()
		must(t, h.Close())
		wantErr(t, h.Close(), evloop.ErrClosed)
		if h.Active() {
			t.Errorf("%T is active after Close", h)
		}
	}
	tr.want(t)
	run(t, l)
	must(t, l.Close())
	tr.want(t, "5 <nil>", "4 <nil>", "3 <nil>", "2 <nil>", "1 <nil>", "0 <nil>")
}

func TestHandleClosedByACloseCallbackWaitsATick(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.NewCheck(tr.fn("check")).Unref()
	first, second := l.AfterFunc(patience, nop), l.AfterFunc(patience, nop)
	first.OnClose(func(error) { tr.add("first"); must(t, second.Close()) })
	second.OnClose(func(error) { tr.add("second") })
	must(t, first.Close())
	run(t, l)
	tr.want(t, "check", "first", "check", "second")
}

func TestLoopCloseRunsPostsThenAbortsHandles(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	for _, h := range oneOfEachHandle(t, l, tr.fn("callback")) {
		h.OnClose(func(err error) { wantErr(t, err, evloop.ErrClosed); tr.add("aborted") })
	}
	im := l.Immediate(tr.fn("immediate"))
	l.NextTick(tr.fn("tick"))
	l.Hold()
	must(t, l.Post(func() {
		tr.add("post")
		wantErr(t, l.Post(nop), evloop.ErrClosed)
		wantErr(t, l.Close(), evloop.ErrRunning)
	}))
	must(t, l.Close())
	tr.want(t, "tick", "post", "aborted", "aborted", "aborted", "aborted", "aborted", "aborted")
	if im.Stop() || l.Alive() {
		t.Error("work is left after Close")
	}
}

func TestLoopCloseAnswersWorkStartedMeanwhile(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.NewIdle(nop).OnClose(func(error) {
		l.AfterFunc(0, tr.fn("fired")).OnClose(func(error) { tr.add("aborted") })
		evloop.Submit(t.Context(), l, nopWork, func(_ int, err error) {
			wantErr(t, err, evloop.ErrClosed)
			tr.add("refused")
		})
	})
	must(t, l.Close())
	tr.want(t, "refused", "aborted")
}

func TestLoopCloseEndsThoughCallbacksKeepStartingWork(t *testing.T) {
	for name, start := range map[string]func(l *evloop.Loop, again func()){
		"ticks":  (*evloop.Loop).NextTick,
		"timers": func(l *evloop.Loop, again func()) { l.AfterFunc(0, nop).OnClose(func(error) { again() }) },
		"jobs": func(l *evloop.Loop, again func()) {
			evloop.Submit(t.Context(), l, nopWork, func(int, error) { again() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			var again func()
			again = func() { start(l, again) }
			again()
			wantMention(t, l.Close(), "kept starting work")
		})
	}
}

func TestLoopCloseFinishesAndReportsAPanic(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	var tr trace
	must(t, l.Post(func() { panic(io.EOF) }))
	must(t, l.Post(tr.fn("next")))
	wantErr(t, l.Close(), io.EOF)
	wantMention(t, logged, "panicked", "EOF")
	tr.want(t, "next")
}

func TestClosedLoopRefusesOrIgnoresEverything(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	never := tr.fn("callback")
	handles := oneOfEachHandle(t, l, never)
	timer, hook := l.AfterFunc(0, never), l.NewIdle(never)
	timer.Stop() // the loop now knows nothing of these two
	hook.Stop()
	release := l.Hold()
	must(t, l.Close())

	_, watchErr := l.Watch(0, evloop.Readable, func(evloop.Events) {})
	for _, err := range []error{
		l.Run(t.Context()), l.RunOnce(), l.RunNoWait(), l.Close(), l.Post(never), l.Call(t.Context(), never), watchErr,
	} {
		wantErr(t, err, evloop.ErrClosed)
	}
	l.Stop()
	release()
	l.Hold()
	l.NextTick(never)
	l.Immediate(never).Ref()
	timer.Reset(0)
	hook.Start()
	for _, h := range append(handles, timer, hook, l.AfterFunc(0, never), l.NewCheck(never)) {
		h.Unref()
		h.Ref()
		if h.Active() {
			t.Errorf("%T is active", h)
		}
		wantErr(t, h.Close(), evloop.ErrClosed)
	}
	if l.Alive() {
		t.Error("the loop is alive")
	}
	wantMention(t, panicOf(func() { evloop.Submit(t.Context(), l, nopWork, nil) }), "Submit", "closed loop")
	tr.want(t)
}

func TestThousandLoopsLeaveNothingBehind(t *testing.T) {
	checkLeaks(t)
	watch := func(*evloop.Loop) {}
	if !testos.Portable {
		fd := readableFD(t)
		watch = func(l *evloop.Loop) { watchReadable(t, l, fd, nop) }
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	for range 1000 {
		l, err := evloop.New(nil)
		must(t, err)
		l.AfterFunc(time.Hour, nop)
		watch(l)
		evloop.Submit(ctx, l, nopWork, nil)
		evloop.Compute(ctx, l, nopWork, nil)
		evloop.Go(ctx, l, nopWork, nil)
		must(t, errors.Join(l.RunOnce(), l.Close()))
	}
}
