package test_test

import (
	"context"
	"os"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestOneTickRunsEveryPhaseInOrder(t *testing.T) {
	testos.NeedNative(t, "Watch")
	l := newLoop(t, nil)
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	must(t, w.Close())

	var tr trace
	l.AfterFunc(0, tr.fn("timer"))
	closed := l.NewIdle(tr.fn("never"))
	closed.OnClose(func(error) { tr.add("close") })
	must(t, closed.Close())
	l.Immediate(tr.fn("immediate"))
	l.NewCheck(tr.fn("check"))
	_, err = l.Watch(int(r.Fd()), evloop.Readable, func(evloop.Events) {
		tr.add("poll")
		must(t, l.Post(tr.fn("pending again")))
	})
	must(t, err)
	l.NewPrepare(tr.fn("prepare"))
	l.NewIdle(tr.fn("idle"))
	must(t, l.Post(tr.fn("pending")))
	l.Microtask(tr.fn("microtask"))
	l.NextTick(tr.fn("tick"))

	must(t, l.RunNoWait())
	tr.want(t, "tick", "microtask", "pending", "idle", "prepare", "poll", "pending again", "check", "immediate", "close", "timer")
}

func TestJobThatEndsDuringPollCompletesBeforeCheck(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	polling := make(chan struct{})
	evloop.Submit(t.Context(), l, func(context.Context) (int, error) {
		<-polling
		return 0, nil
	}, func(int, error) { tr.add("done") })
	l.NewPrepare(func() { close(polling) })
	l.NewCheck(tr.fn("check"))

	must(t, l.RunOnce())
	tr.want(t, "done", "check")
}
