package test_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

func TestImmediateQueuedByAnotherFollowsDueTimers(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.Immediate(func() {
		tr.add("first")
		l.Immediate(tr.fn("nested"))
		l.AfterFunc(0, tr.fn("timer"))
	})
	l.Immediate(tr.fn("second"))
	run(t, l)
	tr.want(t, "first", "second", "timer", "nested")
}

func TestImmediateFromATimerBeatsAZeroTimer(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	l.AfterFunc(0, func() {
		l.AfterFunc(0, tr.fn("timer"))
		l.Immediate(tr.fn("immediate"))
	})
	run(t, l)
	tr.want(t, "immediate", "timer")
}

func TestImmediateStopReportsWhetherTheCallWasToCome(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	var first, second *evloop.Immediate
	first = l.Immediate(func() { tr.add(fmt.Sprint(first.Stop(), second.Stop(), second.Stop())) })
	second = l.Immediate(tr.fn("stopped"))
	run(t, l)
	tr.want(t, "false true false")
}

func TestUnreferencedImmediateLetsTheLoopSleep(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	start := l.Now()
	record := func() { tr.add(l.Now().Sub(start).String()) }
	l.AfterFunc(time.Hour, nop)
	im := l.Immediate(record)
	im.Unref()
	im.Ref()
	must(t, l.RunOnce())
	l.Immediate(record).Unref()
	run(t, l)
	tr.want(t, "0s", "1h0m0s")
}
