package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/evloop/evloop"
)

type jobStarter func(context.Context, *evloop.Loop, func(context.Context) (int, error), func(int, error))

// forEachJobKind runs test with each way to start a job, on a loop with one slot of each kind.
func forEachJobKind(t *testing.T, test func(*testing.T, *evloop.Loop, jobStarter)) {
	for name, start := range map[string]jobStarter{"Submit": evloop.Submit[int], "Compute": evloop.Compute[int], "Go": evloop.Go[int]} {
		t.Run(name, func(t *testing.T) { test(t, newLoopWithSlots(t, 1), start) })
	}
}

func newLoopWithSlots(t testing.TB, size int) *evloop.Loop {
	t.Helper()
	return newLoop(t, &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: size})})
}

// startBlocker starts a job that returns 7 once its context ends, and waits for it to begin.
func startBlocker(ctx context.Context, t *testing.T, l *evloop.Loop, start jobStarter, done func(int, error)) {
	t.Helper()
	begun := make(chan struct{})
	start(ctx, l, func(ctx context.Context) (int, error) {
		close(begun)
		<-ctx.Done()
		return 7, nil
	}, done)
	await(t, begun)
}

// jobResult returns a done that records its arguments.
func (tr *trace) jobResult() func(int, error) {
	return func(n int, err error) { tr.add(fmt.Sprint(n, err)) }
}

func TestJobGetsItsContextsValuesAndDoneGetsItsResults(t *testing.T) {
	type key struct{}
	forEachJobKind(t, func(t *testing.T, l *evloop.Loop, start jobStarter) {
		var tr trace
		var given context.Context
		start(context.WithValue(t.Context(), key{}, 42), l, func(ctx context.Context) (int, error) {
			given = ctx
			return ctx.Value(key{}).(int), errors.Join(ctx.Err(), io.EOF)
		}, tr.jobResult())
		tr.want(t)
		run(t, l)
		tr.want(t, "42 EOF")
		wantErr(t, given.Err(), context.Canceled)
	})
}

func TestJobWithAnEndedContextIsRefusedThroughDone(t *testing.T) {
	forEachJobKind(t, func(t *testing.T, l *evloop.Loop, start jobStarter) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		var tr trace
		start(ctx, l, nopWork, tr.jobResult())
		start(ctx, l, nopWork, nil)
		tr.want(t)
		run(t, l)
		tr.want(t, "0 context canceled")
	})
}

func TestRunningJobSeesItsContextEndAndKeepsItsResult(t *testing.T) {
	forEachJobKind(t, func(t *testing.T, l *evloop.Loop, start jobStarter) {
		ctx, cancel := context.WithCancel(t.Context())
		var tr trace
		startBlocker(ctx, t, l, start, tr.jobResult())
		cancel()
		run(t, l)
		startBlocker(context.Background(), t, l, start, tr.jobResult())
		must(t, l.Close())
		tr.want(t, "7 <nil>", "7 <nil>")
	})
}

func TestJobThatPanicsOrExitsReportsItAndFreesItsSlot(t *testing.T) {
	forEachJobKind(t, func(t *testing.T, l *evloop.Loop, start jobStarter) {
		var tr trace
		for _, fail := range []func(){func() { panic("boom") }, runtime.Goexit, nop} {
			start(t.Context(), l, func(context.Context) (int, error) { fail(); return 1, nil }, func(n int, err error) {
				if p, ok := errors.AsType[*evloop.PanicError](err); ok {
					wantMention(t, string(p.Stack), "TestJobThatPanics")
				}
				tr.jobResult()(n, err)
			})
			run(t, l)
		}
		tr.want(t, "0 evloop: panic: boom", "0 evloop: panic: runtime.Goexit was called", "1 <nil>")
	})
}

func TestQueuedJobsAreCancelledWithoutWaitingForASlot(t *testing.T) {
	l := newLoopWithSlots(t, 1)
	blocking, unblock := context.WithCancel(t.Context())
	defer unblock()
	var tr trace
	startBlocker(blocking, t, l, evloop.Submit[int], nil)
	ctx, cancel := context.WithCancel(t.Context())
	evloop.Submit(ctx, l, nopWork, tr.jobResult())
	evloop.Submit(t.Context(), l, nopWork, tr.jobResult())
	evloop.Submit(ctx, l, nopWork, func(n int, err error) { tr.jobResult()(n, err); unblock() })
	go cancel()
	run(t, l)
	tr.want(t, "0 context canceled", "0 context canceled", "0 <nil>")
}

func TestCancellationRacingJobsCallsEachDoneOnce(t *testing.T) {
	forEachJobKind(t, func(t *testing.T, l *evloop.Loop, start jobStarter) {
		const rounds, jobs = 200, 10
		var ran atomic.Int64
		var succeeded, cancelled int64
		for range rounds {
			ctx, cancel := context.WithCancel(t.Context())
			for range jobs {
				start(ctx, l, func(context.Context) (int, error) { ran.Add(1); runtime.Gosched(); return 0, nil }, func(_ int, err error) {
					if err == nil {
						succeeded++
					} else if errors.Is(err, context.Canceled) {
						cancelled++
					}
				})
			}
			go cancel()
			run(t, l)
		}
		if succeeded != ran.Load() || succeeded+cancelled != rounds*jobs {
			t.Errorf("%d ran, %d succeeded and %d were cancelled", ran.Load(), succeeded, cancelled)
		}
	})
}

func TestLoopCloseStartsNoQueuedJobAndCallsEachDoneOnce(t *testing.T) {
	l := newLoopWithSlots(t, 1)
	first, finishFirst := context.WithCancel(t.Context())
	startBlocker(first, t, l, evloop.Submit[int], nil)
	// The job that is running at Close has itself waited, under a context of its own.
	var tr trace
	begun := make(chan struct{})
	evloop.Submit(t.Context(), l, func(ctx context.Context) (int, error) {
		close(begun)
		<-ctx.Done()
		return 7, nil
	}, tr.jobResult())
	finishFirst()
	await(t, begun)

	const queued = 20_000
	dropped := 0
	for range queued {
		evloop.Submit(context.Background(), l, nopWork, func(_ int, err error) {
			if errors.Is(err, evloop.ErrClosed) {
				dropped++
			}
		})
	}
	must(t, l.Close())
	tr.want(t, "7 <nil>")
	if dropped != queued {
		t.Errorf("%d jobs were dropped, want %d", dropped, queued)
	}
}

func TestGoTakesNoSlotButHasALimit(t *testing.T) {
	const limit = 50
	l := newLoop(t, &evloop.Options{MaxGo: limit})
	ctx, cancel := context.WithCancel(t.Context())
	for range limit {
		startBlocker(ctx, t, l, evloop.Go[int], nil)
	}
	var tr trace
	evloop.Go(ctx, l, nopWork, tr.jobResult())
	cancel()
	run(t, l)
	evloop.Go(t.Context(), l, nopWork, tr.jobResult())
	run(t, l)
	tr.want(t, "0 "+evloop.ErrQueueFull.Error(), "0 <nil>")
}
