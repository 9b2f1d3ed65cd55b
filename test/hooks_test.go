package test_test

import (
	"testing"
	"time"

	"github.com/evloop/evloop"
)

func TestHooksRunNewestFirstOnEveryTick(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	a, b := l.NewCheck(tr.fn("a")), l.NewCheck(tr.fn("b"))
	l.NewCheck(tr.fn("c"))
	must(t, l.RunNoWait())
	b.Start() // already started, so it keeps its place
	must(t, l.RunNoWait())
	a.Stop()
	a.Stop()
	a.Start()
	must(t, l.RunNoWait())
	tr.want(t, "c", "b", "a", "c", "b", "a", "a", "c", "b")
}

func TestHookChangedDuringItsPhaseMissesThatTick(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.NewPrepare(tr.fn("untouched"))
	restarted, closed, stopped := l.NewPrepare(tr.fn("restarted")), l.NewPrepare(tr.fn("closed")), l.NewPrepare(tr.fn("stopped"))
	var first *evloop.Hook
	first = l.NewPrepare(func() {
		first.Stop()
		stopped.Stop()
		must(t, closed.Close())
		closed.Start()
		restarted.Stop()
		restarted.Start()
		l.NewPrepare(tr.fn("new"))
		l.NewCheck(tr.fn("later phase"))
	})
	must(t, l.RunNoWait())
	must(t, l.RunNoWait())
	tr.want(t, "untouched", "later phase", "new", "restarted", "untouched", "later phase")
}

func TestOnlyAnIdleHookKeepsPollFromSleeping(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.AfterFunc(time.Hour, tr.fn("timer"))
	l.NewPrepare(nop)
	l.NewCheck(nop)
	idle := l.NewIdle(nop)
	idle.Unref()
	must(t, l.RunOnce())
	tr.want(t)
	idle.Stop()
	must(t, l.RunOnce())
	tr.want(t, "timer")
}

func TestTimerStartedInPrepareBoundsThatSleep(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.AfterFunc(patience, tr.fn("far"))
	l.NewPrepare(func() { l.AfterFunc(time.Millisecond, tr.fn("near")) })
	must(t, l.RunOnce())
	tr.want(t, "near")
}
