package test_test

import (
	"context"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// stamp returns a callback that records event with the loop's time since the call of stamp.
func (tr *trace) stamp(l *evloop.Loop, event string) func() {
	start := l.Now()
	return func() { tr.add(event + " " + l.Now().Sub(start).String()) }
}

func TestNowIsRealTimeByDefault(t *testing.T) {
	l := newLoop(t, nil)
	before, now, after := time.Now(), l.Now(), time.Now()
	if now.Before(before) || now.After(after) {
		t.Errorf("%v is not between %v and %v", now, before, after)
	}
}

func TestVirtualTimeJumpsFromDeadlineToDeadline(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.Every(25*time.Minute, tr.stamp(l, "beat")).Unref()
	l.AfterFunc(time.Hour, tr.stamp(l, "end"))
	l.AfterFunc(time.Nanosecond, tr.stamp(l, "start"))
	must(t, l.RunNoWait())
	tr.want(t)
	run(t, l)
	tr.want(t, "start 1ns", "beat 25m0s", "beat 50m0s", "end 1h0m0s")
}

func TestVirtualTimeStandsStillForAJob(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.AfterFunc(time.Nanosecond, tr.stamp(l, "timer"))
	done := tr.stamp(l, "done")
	evloop.Go(t.Context(), l, func(context.Context) (int, error) {
		time.Sleep(5 * time.Millisecond) // the job's duration
		return 0, nil
	}, func(int, error) { done() })
	run(t, l)
	tr.want(t, "done 0s", "timer 1ns")
}

func TestVirtualTimeStandsStillWhileADescriptorIsReady(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.AfterFunc(time.Second, tr.stamp(l, "timer"))
	ready := tr.stamp(l, "ready")
	var w *evloop.Watcher
	w = watchReadable(t, l, readableFD(t), func() {
		if ready(); len(tr) == 2 {
			must(t, w.Close())
		}
	})
	run(t, l)
	tr.want(t, "ready 0s", "ready 0s", "timer 1s")
}

func TestVirtualTimeStandsStillForAHoldAlone(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	l.Every(time.Second, tr.fn("beat")).Unref()
	time.AfterFunc(5*time.Millisecond, l.Hold())
	run(t, l)
	tr.want(t)
}
