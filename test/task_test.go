package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// startTask starts fn, and fails the test unless its result, by the end, matches want.
func startTask(t *testing.T, l *evloop.Loop, want error, fn func(*evloop.Task) error) *evloop.Task {
	return startTaskIn(context.Background(), t, l, want, fn)
}

func startTaskIn(ctx context.Context, t *testing.T, l *evloop.Loop, want error, fn func(*evloop.Task) error) *evloop.Task {
	t.Helper()
	var results []error
	t.Cleanup(func() {
		t.Helper()
		if len(results) != 1 || !errors.Is(results[0], want) {
			t.Errorf("the task's results were %v, want only %v", results, want)
		}
	})
	return l.Async(ctx, fn, func(err error) { results = append(results, err) })
}

func sleepForAnHour(task *evloop.Task) error { return task.Sleep(time.Hour) }

func awaitForever(task *evloop.Task) error {
	_, err := evloop.Await(task, func(context.Context, func(int, error)) {})
	return err
}

func TestTasksTakeTurnsWithCallbacks(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	start := l.Now()
	for _, period := range []time.Duration{2 * time.Hour, 3 * time.Hour} {
		startTask(t, l, nil, func(task *evloop.Task) error {
			for range 2 {
				tr.add(fmt.Sprint(period.Hours(), " at ", l.Now().Sub(start).Hours()))
				must(t, task.Sleep(period))
			}
			return nil
		})
	}
	l.AfterFunc(time.Hour, tr.fn("timer"))
	l.NextTick(tr.fn("tick"))
	tr.add("started")
	run(t, l)
	tr.want(t, "started", "tick", "2 at 0", "3 at 0", "timer", "2 at 2", "3 at 3")
	if got := l.Now().Sub(start); got != 6*time.Hour {
		t.Errorf("the run took %v", got)
	}
}

func TestTaskThatSleepsForNoTimeLetsTheTickRun(t *testing.T) {
	l := newLoop(t, nil)
	startTask(t, l, nil, func(task *evloop.Task) error {
		ran := false
		l.Immediate(func() { ran = true })
		for turns := 0; !ran; turns++ {
			if must(t, task.Sleep(0)); turns > 2 {
				return errors.New("the immediate is starved")
			}
		}
		return nil
	})
	run(t, l)
}

func TestAwaitReturnsResultsAndErrors(t *testing.T) {
	l := newLoop(t, nil)
	startTask(t, l, fs.ErrNotExist, func(task *evloop.Task) error {
		n, err := evloop.Await(task, func(ctx context.Context, done func(int, error)) {
			evloop.Compute(ctx, l, func(context.Context) (int, error) { return 42, nil }, done)
		})
		if n != 42 || err != nil {
			t.Errorf("got %d, %v", n, err)
		}
		_, err = evloop.Await(task, func(ctx context.Context, done func([]byte, error)) {
			l.ReadFile(ctx, filepath.Join(t.TempDir(), "missing"), done)
		})
		return err
	})
	run(t, l)
}

func TestAwaitCountsOnlyTheFirstDone(t *testing.T) {
	l := newVirtualLoop(t)
	startTask(t, l, nil, func(task *evloop.Task) error {
		start := l.Now()
		n, _ := evloop.Await(task, func(_ context.Context, done func(int, error)) {
			done(1, nil)
			done(2, nil)
			l.AfterFunc(time.Second, func() { done(3, nil) })
		})
		must(t, task.Sleep(time.Minute))
		if slept := l.Now().Sub(start); n != 1 || slept != time.Minute {
			t.Errorf("got %d, and slept %v", n, slept)
		}
		return nil
	})
	run(t, l)
}

func TestWaitReturnsTheFirstErrorOnceAllHaveReturned(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	failAfter := func(d time.Duration, err error) *evloop.Task {
		return startTask(t, l, err, func(task *evloop.Task) error {
			must(t, task.Sleep(d))
			tr.add(d.String())
			return err
		})
	}
	others := []*evloop.Task{failAfter(2*time.Second, io.EOF), failAfter(time.Second, fs.ErrExist), failAfter(3*time.Second, nil)}
	for range 2 {
		startTask(t, l, io.EOF, func(task *evloop.Task) error {
			defer tr.add("waited")
			return task.Wait(others...)
		})
	}
	run(t, l)
	tr.want(t, "1s", "2s", "3s", "waited", "waited")
}

func TestCancellingATaskEndsItsWait(t *testing.T) {
	waits := map[string]func(*evloop.Loop, *evloop.Task) error{
		"Sleep": func(_ *evloop.Loop, task *evloop.Task) error { return sleepForAnHour(task) },
		"Wait": func(l *evloop.Loop, task *evloop.Task) error {
			return task.Wait(l.Async(task.Context(), sleepForAnHour, nil))
		},
		"Await": func(l *evloop.Loop, task *evloop.Task) error {
			_, err := evloop.Await(task, func(ctx context.Context, done func(int, error)) {
				evloop.Go(ctx, l, func(ctx context.Context) (int, error) {
					<-ctx.Done()
					return 0, ctx.Err()
				}, done)
			})
			return err
		},
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			ctx, cancel := context.WithCancel(t.Context())
			startTaskIn(ctx, t, l, context.Canceled, func(task *evloop.Task) error {
				l.Immediate(func() { go cancel() })
				wantErr(t, wait(l, task), context.Canceled)
				return wait(l, task)
			})
			run(t, l)
		})
	}
}

func TestTaskCancelledBeforeItBeginsNeverRuns(t *testing.T) {
	l := newLoop(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	never := func(*evloop.Task) error { return errors.New("it ran") }
	queued := startTaskIn(ctx, t, l, context.Canceled, never)
	cancel()
	refused := startTaskIn(ctx, t, l, context.Canceled, never)
	startTask(t, l, context.Canceled, func(task *evloop.Task) error { return task.Wait(refused, queued) })
	run(t, l)
}

func TestTaskThatReturnsCancelsTheTasksOfItsContext(t *testing.T) {
	l := newLoop(t, nil)
	startTask(t, l, nil, func(task *evloop.Task) error {
		startTaskIn(task.Context(), t, l, context.Canceled, sleepForAnHour)
		return task.Sleep(0)
	})
	run(t, l)
}

func TestTaskCancellationIsDeterministicOnVirtualTime(t *testing.T) {
	l := newVirtualLoop(t)
	for range 20 {
		var tr trace
		var cancels []context.CancelFunc
		start := l.Now()
		for i := range 3 {
			ctx, cancel := context.WithCancel(t.Context())
			cancels = append(cancels, cancel)
			startTaskIn(ctx, t, l, context.Canceled, func(task *evloop.Task) error {
				defer func() { tr.add(fmt.Sprint(i, " at ", l.Now().Sub(start))) }()
				return sleepForAnHour(task)
			})
		}
		l.AfterFunc(time.Second, func() {
			for _, i := range []int{2, 0, 1} {
				cancels[i]()
				runtime.Gosched() // lets the news arrive in this order
			}
			l.Immediate(tr.fn("immediate"))
		})
		run(t, l)
		tr.want(t, "0 at 1s", "1 at 1s", "2 at 1s", "immediate")
	}
}

func explodeInTask(task *evloop.Task) error {
	_ = task.Sleep(0)
	panic(io.ErrNoProgress)
}

func TestTaskPanicGoesToOnPanicWithItsStack(t *testing.T) {
	var caught []*evloop.PanicError
	l := newLoop(t, &evloop.Options{OnPanic: func(err *evloop.PanicError) { caught = append(caught, err) }})
	exploding := startTask(t, l, io.ErrNoProgress, explodeInTask)
	startTask(t, l, io.ErrNoProgress, func(task *evloop.Task) error { return task.Wait(exploding) })
	run(t, l)
	if len(caught) != 1 {
		t.Fatalf("OnPanic got %v", caught)
	}
	wantMention(t, string(caught[0].Stack), "explodeInTask")
}

func TestTaskPanicLeavesRunAndTheLoopCanGoOn(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger, VirtualTime: true})
	startTask(t, l, io.ErrNoProgress, explodeInTask)
	startTask(t, l, nil, sleepForAnHour)
	err, _ := panicOf(func() { run(t, l) }).(error)
	wantErr(t, err, io.ErrNoProgress)
	wantMention(t, logged, "explodeInTask")
	run(t, l)
}

func TestCloseUnwindsSuspendedTasks(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	sleeper := startTask(t, l, evloop.ErrClosed, sleepForAnHour)
	waitForSleeper := func(task *evloop.Task) error { return task.Wait(sleeper) }
	for i, wait := range []func(*evloop.Task) error{sleepForAnHour, awaitForever, waitForSleeper} {
		startTask(t, l, evloop.ErrClosed, func(task *evloop.Task) error {
			defer func() {
				tr.add(fmt.Sprint(i, recover()))
				wantErr(t, wait(task), evloop.ErrClosed)
				wantErr(t, task.Context().Err(), context.Canceled)
				startTask(t, l, evloop.ErrClosed, sleepForAnHour)
			}()
			t.Errorf("wait %d returned %v", i, wait(task))
			return nil
		})
	}
	must(t, l.RunNoWait())
	must(t, l.Close())
	tr.want(t, "2 <nil>", "1 <nil>", "0 <nil>")
}

func TestCloseReportsAPanicWhileUnwinding(t *testing.T) {
	logger, _ := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	startTask(t, l, evloop.ErrClosed, sleepForAnHour)
	startTask(t, l, io.ErrNoProgress, func(task *evloop.Task) error {
		defer panic(io.ErrNoProgress)
		return sleepForAnHour(task)
	})
	wantErr(t, l.Close(), io.ErrNoProgress)
}

// onGoroutine runs fn to its end on a new goroutine, and reports whether it returned.
func onGoroutine(locked bool, fn func()) (returned bool) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if locked {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
		}
		fn()
		returned = true
	}()
	<-ended
	return returned
}

func TestTasksSurviveEveryChangeOfThreadLocking(t *testing.T) {
	for locks := range 8 {
		t.Run(fmt.Sprintf("%03b", locks), func(t *testing.T) {
			l := newVirtualLoop(t)
			turns, unwound := 0, false
			startTask(t, l, evloop.ErrClosed, func(task *evloop.Task) error {
				defer func() { unwound = true }()
				for sleepForAnHour(task) == nil {
					turns++
					l.Stop()
				}
				return nil
			})
			onGoroutine(locks&4 != 0, func() { run(t, l) })
			onGoroutine(locks&2 != 0, func() { wantErr(t, l.RunOnce(), nil) })
			closed := onGoroutine(locks&1 != 0, func() { wantErr(t, l.Close(), nil) })
			if turns != 2 || !unwound || !closed {
				t.Errorf("%d turns, unwound %v, closed %v", turns, unwound, closed)
			}
		})
	}
}

func TestGoexitInATaskEndsTheRunAsInACallback(t *testing.T) {
	for _, locked := range []bool{false, true} {
		l := newLoop(t, nil)
		var result error
		l.Async(t.Context(), func(*evloop.Task) error {
			runtime.Goexit()
			return nil
		}, func(err error) { result = err })
		if onGoroutine(locked, func() { run(t, l) }) {
			t.Error("Run returned")
		}
		must(t, l.Close())
		wantMention(t, result, "Goexit")
	}
}

func TestMisusedTaskPanicsWithTheReason(t *testing.T) {
	other, l := newLoop(t, nil), newLoop(t, nil)
	foreign := other.Async(t.Context(), sleepForAnHour, nil)
	task := startTask(t, l, nil, func(task *evloop.Task) error {
		wantMention(t, panicOf(func() { _ = task.Wait(task) }), "other tasks")
		wantMention(t, panicOf(func() { _ = task.Wait(foreign) }), "its own loop")
		wantMention(t, panicOf(func() { _ = task.Wait(nil) }), "nil task")
		return nil
	})
	wantMention(t, panicOf(func() { _ = task.Sleep(0) }), "Sleep", "outside its task")
	wantMention(t, panicOf(func() { _ = awaitForever(task) }), "Await", "outside its task")
	wantMention(t, panicOf(func() { l.Async(t.Context(), nil, nil) }), "Async", "nil callback")
	run(t, l)
}

func TestTaskAwaitsARequestThatHasOnlyAnError(t *testing.T) {
	l := newLoop(t, nil)
	var got []error
	l.Async(t.Context(), func(task *evloop.Task) error {
		for _, name := range []string{"/file", "/missing/file"} {
			got = append(got, task.Await(func(ctx context.Context, done func(error)) {
				l.WriteFile(ctx, t.TempDir()+name, []byte("x"), 0o600, done)
			}))
		}
		return nil
	}, nil)
	run(t, l)
	if len(got) != 2 || got[0] != nil || !errors.Is(got[1], os.ErrNotExist) {
		t.Errorf("got %v, want nil and then a missing directory", got)
	}
}

func TestLateDoneDoesNotCompleteTheNextAwait(t *testing.T) {
	l := newLoop(t, nil)
	var got string
	l.Async(t.Context(), func(task *evloop.Task) (err error) {
		var earlier func(string, error)
		_, _ = evloop.Await(task, func(_ context.Context, done func(string, error)) {
			earlier = done
			done("first", nil)
		})
		got, err = evloop.Await(task, func(_ context.Context, done func(string, error)) {
			l.Immediate(func() { earlier("late", nil) })
			l.Immediate(func() { done("second", nil) })
		})
		return err
	}, func(err error) { must(t, err) })
	run(t, l)
	if got != "second" {
		t.Errorf("the second Await returned %q", got)
	}
}

func TestCallerTellsTasksFromCallbacksAndOtherGoroutines(t *testing.T) {
	l := newLoop(t, nil)
	checks := 0
	want := func(wantTask *evloop.Task, wantOnLoop bool) {
		checks++
		if task, onLoop := l.Caller(); task != wantTask || onLoop != wantOnLoop {
			t.Errorf("check %d: got %p and %t, want %p and %t", checks, task, onLoop, wantTask, wantOnLoop)
		}
	}
	want(nil, false)
	l.Async(t.Context(), func(task *evloop.Task) error {
		want(task, true)
		l.AfterFunc(0, func() { want(nil, true) })
		must(t, task.Sleep(time.Millisecond))
		done := make(chan struct{})
		go func() {
			defer close(done)
			want(nil, false)
		}()
		<-done
		return nil
	}, nil)
	run(t, l)
	if checks != 4 {
		t.Errorf("%d checks ran, want 4", checks)
	}
}
