package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/coroutine"
)

func returnAfter(d time.Duration, err error) func(*evloop.Task) error {
	return func(task *evloop.Task) error { return errors.Join(task.Sleep(d), err) }
}

func TestWaitAnyGivesTheFirstToReturn(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{VirtualTime: true, Logger: logger})
	var tr trace
	start := l.Now()
	startTask(t, l, nil, func(task *evloop.Task) error {
		tasks := []*evloop.Task{
			l.Async(task.Context(), returnAfter(3*time.Second, nil), nil),
			l.Async(task.Context(), returnAfter(time.Second, io.EOF), nil),
			l.Async(task.Context(), returnAfter(2*time.Second, nil), nil),
			l.Async(task.Context(), sleepForAnHour, nil),
		}
		waitAny := func(tasks ...*evloop.Task) {
			i, err := task.WaitAny(tasks...)
			tr.add(fmt.Sprint(i, err, l.Now().Sub(start)))
		}
		waitAny(tasks...)
		must(t, task.Sleep(time.Minute))
		waitAny(tasks[3], tasks[0], tasks[2], tasks[2])
		waitAny()
		l.AfterFunc(time.Second, task.Cancel)
		waitAny(tasks[3], tasks[3])
		return nil
	})
	run(t, l)
	tr.want(t, "1 EOF 1s", "2 <nil> 1m1s", "-1 evloop: WaitAny was given no tasks 1m1s", "-1 context canceled 1m2s")
	if logged.Len() > 0 {
		t.Errorf("logged %s", logged)
	}
}

func TestAwaitingAJobTakesOneCall(t *testing.T) {
	l := newLoop(t, nil)
	type awaiter func(*evloop.Task, func(context.Context) (int, error)) (int, error)
	for _, awaitJob := range []awaiter{evloop.AwaitGo[int], evloop.AwaitSubmit[int], evloop.AwaitCompute[int]} {
		startTask(t, l, context.Canceled, func(task *evloop.Task) error {
			n, err := awaitJob(task, func(ctx context.Context) (int, error) {
				err := l.Post(task.Cancel)
				<-ctx.Done()
				return 7, errors.Join(err, ctx.Err())
			})
			if n != 7 {
				t.Errorf("got %d", n)
			}
			return err
		})
	}
	run(t, l)
}

func TestChanHoldsItsCapacityAndEndsAfterItsValues(t *testing.T) {
	l := newVirtualLoop(t)
	var tr trace
	c := evloop.NewChan[int](l, 2)
	tr.add(fmt.Sprint(c.TrySend(0), c.TrySend(1), c.TrySend(9)))
	startTask(t, l, nil, func(task *evloop.Task) error { return c.Send(task, 2) })
	startTask(t, l, evloop.ErrClosed, func(task *evloop.Task) error { return c.Send(task, 3) })
	startTask(t, l, evloop.ErrClosed, func(task *evloop.Task) error {
		tr.add(fmt.Sprint(c.TryRecv()))
		c.Close()
		c.Close()
		for range 3 {
			tr.add(fmt.Sprint(c.Recv(task)))
		}
		tr.add(fmt.Sprint(c.TrySend(4)))
		return c.Send(task, 5)
	})
	run(t, l)
	tr.want(t, "true true false", "0 true", "1 <nil>", "2 <nil>", "0 EOF", "false")
}

func TestChanPassesOverCancelledTasks(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	c := evloop.NewChan[int](l, 1)
	receive := func(task *evloop.Task) error {
		v, err := c.Recv(task)
		tr.add(fmt.Sprint(v))
		return err
	}
	ctx, cancel := context.WithCancel(t.Context())
	startTaskIn(ctx, t, l, context.Canceled, receive)
	served := startTask(t, l, nil, receive)
	startTask(t, l, context.Canceled, func(task *evloop.Task) error {
		cancel()
		must(t, c.Send(task, 1))
		served.Cancel() // too late to lose the value
		task.Cancel()
		return c.Send(task, 2)
	})
	startTask(t, l, io.EOF, receive)
	l.Immediate(c.Close)
	run(t, l)
	tr.want(t, "0", "1", "0")
}

func TestChanLosesAndRepeatsNothingUnderCancellation(t *testing.T) {
	l := newVirtualLoop(t)
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		c := evloop.NewChan[int](l, rng.IntN(5))
		var sent, received []int
		next := 0
		for i := range 8 {
			task := startTask(t, l, context.Canceled, func(task *evloop.Task) (err error) {
				for err == nil {
					if v := next; i%2 == 0 {
						next++
						if err = c.Send(task, v); err == nil {
							sent = append(sent, v)
						}
					} else if v, err = c.Recv(task); err == nil {
						received = append(received, v)
					}
					err = errors.Join(err, task.Sleep(time.Duration(1+rng.IntN(3))))
				}
				return err
			})
			l.AfterFunc(time.Duration(rng.IntN(40)), task.Cancel)
		}
		run(t, l)
		for v, ok := c.TryRecv(); ok; v, ok = c.TryRecv() {
			received = append(received, v)
		}
		slices.Sort(sent)
		slices.Sort(received)
		if !slices.Equal(sent, received) {
			t.Fatalf("seed %d: sent %v, received %v", seed, sent, received)
		}
	}
}

func TestBusyChanKeepsOrderAndStarvesNoTimer(t *testing.T) {
	l := newLoop(t, nil)
	c := evloop.NewChan[int](l, 5)
	producer := startTask(t, l, context.Canceled, func(task *evloop.Task) (err error) {
		defer c.Close()
		for v := 0; err == nil && v < 1e7; v++ {
			err = c.Send(task, v)
		}
		return err
	})
	startTask(t, l, io.EOF, func(task *evloop.Task) error {
		for want := 0; ; want++ {
			if v, err := c.Recv(task); err != nil || v != want {
				return err
			}
		}
	})
	l.AfterFunc(0, producer.Cancel)
	run(t, l)
}

func TestCloseUnwindsTasksThatWaitForEachOther(t *testing.T) {
	l := newLoop(t, nil)
	c := evloop.NewChan[int](l, 0)
	sender := startTask(t, l, evloop.ErrClosed, func(task *evloop.Task) error { return c.Send(task, 1) })
	startTask(t, l, evloop.ErrClosed, func(task *evloop.Task) error {
		_, err := task.WaitAny(sender)
		return fmt.Errorf("it returned %v", err) //nolint:errorlint // must not match
	})
	must(t, l.RunNoWait())
	must(t, l.Close())
	if _, ok := c.TryRecv(); ok {
		t.Error("the sender is still waiting")
	}
}

func TestMisusedChanPanicsWithTheReason(t *testing.T) {
	other, l := newLoop(t, nil), newLoop(t, nil)
	wantMention(t, panicOf(func() { evloop.NewChan[int](l, -1) }), "negative capacity")
	wantMention(t, panicOf(func() { _ = evloop.NewChan[int](l, 1).Send(nil, 1) }), "Chan.Send", "nil task")
	startTask(t, l, nil, func(task *evloop.Task) error {
		wantMention(t, panicOf(func() { _, _ = evloop.NewChan[int](other, 1).Recv(task) }), "another loop")
		return nil
	})
	run(t, l)
}

func TestFinishedTaskCannotAffectTheNextOnItsCoroutine(t *testing.T) {
	l := newLoop(t, &evloop.Options{VirtualTime: true, OnPanic: func(*evloop.PanicError) {}})
	var lateDone func(error)
	stale := startTask(t, l, io.ErrNoProgress, func(task *evloop.Task) error {
		must(t, task.Await(func(_ context.Context, done func(error)) {
			lateDone = done
			done(nil)
		}))
		return explodeInTask(task)
	})
	run(t, l)
	start := l.Now()
	startTask(t, l, nil, func(task *evloop.Task) error {
		wantMention(t, panicOf(func() { _ = stale.Sleep(0) }), "outside its task")
		l.Immediate(stale.Cancel)
		l.Immediate(func() { lateDone(io.EOF) })
		return sleepForAnHour(task)
	})
	run(t, l)
	if took := l.Now().Sub(start); took != time.Hour {
		t.Errorf("it slept %v", took)
	}
}

func TestIdleCoroutinesAreBoundedUnderAnyThreadLocking(t *testing.T) {
	l := newVirtualLoop(t)
	before := runtime.NumGoroutine()
	for _, locked := range []bool{false, true, false} {
		for range 3 * coroutine.MaxIdle {
			startTask(t, l, nil, sleepForAnHour)
		}
		onGoroutine(locked, func() { run(t, l) })
		if kept := runtime.NumGoroutine() - before; kept < coroutine.MaxIdle/2 || kept > 2*coroutine.MaxIdle {
			t.Errorf("%d goroutines are kept", kept)
		}
	}
	onGoroutine(true, func() { wantErr(t, l.Close(), nil) })
}

func TestTaskWokenByAnotherEndsByItself(t *testing.T) {
	endings := map[string]func(){"panic": func() { panic(io.ErrNoProgress) }, "Goexit": runtime.Goexit}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{VirtualTime: true, OnPanic: func(*evloop.PanicError) {}})
			c := evloop.NewChan[int](l, 0)
			var result error
			l.Async(t.Context(), func(task *evloop.Task) error {
				_, err := c.Recv(task)
				end()
				return err
			}, func(err error) { result = err })
			startTask(t, l, nil, func(task *evloop.Task) error { return errors.Join(c.Send(task, 1), sleepForAnHour(task)) })
			returned := onGoroutine(false, func() { run(t, l) })
			run(t, l)
			if _, ok := errors.AsType[*evloop.PanicError](result); !ok || returned != (name == "panic") {
				t.Errorf("the result was %v, and Run returned: %v", result, returned)
			}
		})
	}
}

func TestTaskWokenByAnotherKeepsItsPlaceAmongTicksAndMicrotasks(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	c := evloop.NewChan[int](l, 0)
	startTask(t, l, io.EOF, func(task *evloop.Task) error {
		for {
			v, err := c.Recv(task)
			if err != nil {
				return err
			}
			tr.add(fmt.Sprint(v))
		}
	})
	startTask(t, l, nil, func(task *evloop.Task) error {
		defer c.Close()
		for i, queue := range []func(func()){l.NextTick, l.Microtask} {
			must(t, task.Sleep(0)) // so that it goes on as a microtask
			queue(tr.fn("queued"))
			must(t, c.Send(task, i))
		}
		return task.Sleep(0)
	})
	run(t, l)
	tr.want(t, "0", "queued", "queued", "1")
}
