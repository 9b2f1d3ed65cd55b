package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

type contextKey struct{}

// onEachClock runs test on a loop with real time, and on one with virtual time.
func onEachClock(t *testing.T, test func(*testing.T, *evloop.Loop)) {
	for _, virtual := range []bool{false, true} {
		t.Run(fmt.Sprint("virtual ", virtual), func(t *testing.T) { test(t, newLoop(t, &evloop.Options{VirtualTime: virtual})) })
	}
}

// derivations returns ctx, and one context of each kind that can be derived from it.
func derivations(ctx context.Context, t *testing.T, l *evloop.Loop) []context.Context {
	standard, cancelStandard := context.WithCancel(ctx)
	onLoop, cancelOnLoop := l.WithTimeout(ctx, 100*time.Hour)
	both, cancelBoth := context.WithTimeout(onLoop, 1000*time.Hour)
	t.Cleanup(cancelStandard)
	t.Cleanup(cancelOnLoop)
	t.Cleanup(cancelBoth)
	return []context.Context{ctx, context.WithValue(ctx, contextKey{}, 1), standard, onLoop, both}
}

// startSleepers starts a task for each context, which adds its index to tr on ending with want.
func startSleepers(t *testing.T, l *evloop.Loop, contexts []context.Context, want error, tr *trace) {
	for i, ctx := range contexts {
		startTaskIn(ctx, t, l, want, func(task *evloop.Task) error {
			defer tr.add(fmt.Sprint(i))
			return task.Sleep(50 * time.Hour)
		})
	}
}

func TestCancelReachesEveryDerivedContextBeforeTheNextCallback(t *testing.T) {
	onEachClock(t, func(t *testing.T, l *evloop.Loop) {
		var tr trace
		parent := startTask(t, l, context.Canceled, sleepForAnHour)
		startSleepers(t, l, derivations(parent.Context(), t, l), context.Canceled, &tr)
		shielded, cancel := context.WithCancel(context.WithoutCancel(parent.Context()))
		defer cancel()
		startTaskIn(shielded, t, l, nil, func(task *evloop.Task) error { return task.Sleep(time.Millisecond) })
		l.Immediate(parent.Cancel)
		l.Immediate(tr.fn("next"))
		run(t, l)
		tr.want(t, "3", "4", "0", "1", "2", "next") // as they subscribed, depth first
		parent.Cancel()
	})
}

func TestCancelBeforeATaskBeginsAndByItself(t *testing.T) {
	l := newLoop(t, nil)
	startTask(t, l, context.Canceled, func(*evloop.Task) error { return errors.New("it ran") }).Cancel()
	startTask(t, l, context.Canceled, func(task *evloop.Task) error {
		task.Cancel()
		return sleepForAnHour(task)
	})
	run(t, l)
}

func TestCancelPassesDownALongChainOfTasks(t *testing.T) {
	l := newVirtualLoop(t)
	var link func(depth int) func(*evloop.Task) error
	link = func(depth int) func(*evloop.Task) error {
		return func(task *evloop.Task) error {
			if depth < 300 {
				startTaskIn(task.Context(), t, l, context.Canceled, link(depth+1))
			}
			return sleepForAnHour(task)
		}
	}
	l.AfterFunc(time.Second, startTask(t, l, context.Canceled, link(0)).Cancel)
	run(t, l)
}

func TestTimeoutIsActedOnInItsTick(t *testing.T) {
	onEachClock(t, func(t *testing.T, l *evloop.Loop) {
		var tr trace
		ctx, cancel := l.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		contexts := derivations(ctx, t, l)
		startSleepers(t, l, contexts, context.DeadlineExceeded, &tr)
		for ctx.Err() == nil {
			must(t, l.RunOnce())
		}
		if len(tr) != len(contexts) {
			t.Errorf("only %v had ended", tr)
		}
		for _, ctx := range contexts {
			await(t, ctx.Done())
			wantErr(t, ctx.Err(), context.DeadlineExceeded)
			wantErr(t, context.Cause(ctx), context.DeadlineExceeded)
		}
		run(t, l)
	})
}

func TestTimeoutFollowsVirtualTime(t *testing.T) {
	l := newVirtualLoop(t)
	start := l.Now()
	outer, cancelOuter := l.WithTimeout(t.Context(), time.Minute)
	defer cancelOuter()
	inner, cancelInner := l.WithTimeout(outer, time.Hour)
	defer cancelInner()
	startTaskIn(inner, t, l, context.DeadlineExceeded, sleepForAnHour)
	run(t, l)
	deadline, _ := inner.Deadline()
	if want := start.Add(time.Minute); !deadline.Equal(want) || !l.Now().Equal(want) {
		t.Errorf("the deadline was after %v, and the run took %v", deadline.Sub(start), l.Now().Sub(start))
	}
}

func TestVirtualDeadlineDoesNotFailARealDial(t *testing.T) {
	l := newVirtualLoop(t)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer ln.Close()
	ctx, cancel := l.WithTimeout(t.Context(), time.Nanosecond) // long past, by the real clock
	defer cancel()
	l.Dial(ctx, "tcp", ln.Addr().String(), func(s *evloop.Stream, err error) {
		must(t, err)
		must(t, s.Close())
	})
	run(t, l)
}

func TestTimeoutEndsOtherwise(t *testing.T) {
	l := newLoop(t, nil)
	past, cancel := l.WithTimeout(t.Context(), 0)
	cancel()
	wantErr(t, past.Err(), context.DeadlineExceeded)

	parent, cancelParent := context.WithCancelCause(t.Context())
	orphan, cancel := l.WithTimeout(parent, time.Hour)
	defer cancel()
	child, cancel := context.WithCancel(orphan)
	defer cancel()
	cancelParent(io.ErrNoProgress)
	wantErr(t, orphan.Err(), context.Canceled)
	await(t, child.Done()) // although the loop is not running
	wantErr(t, context.Cause(child), io.ErrNoProgress)

	forgotten, _ := l.WithTimeout(t.Context(), time.Hour)
	run(t, l) // which it does not keep alive
	must(t, forgotten.Err())
	must(t, l.Close())
	wantErr(t, forgotten.Err(), context.Canceled)
}

func TestTimeoutCanBeCancelledFromAnyGoroutine(t *testing.T) {
	l := newLoop(t, nil)
	var others sync.WaitGroup
	for range 50 {
		ctx, cancel := l.WithTimeout(t.Context(), time.Hour)
		startTaskIn(ctx, t, l, context.Canceled, func(task *evloop.Task) error {
			others.Go(cancel)
			others.Go(func() {
				child, cancelChild := context.WithCancel(ctx)
				defer cancelChild()
				<-child.Done()
			})
			return sleepForAnHour(task)
		})
	}
	run(t, l)
	others.Wait()
}

func TestOnCancelEndsAWaitWrittenByHand(t *testing.T) {
	l := newVirtualLoop(t)
	start := l.Now()
	ctx, cancel := l.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	wait := func(ctx context.Context, done func(error)) { l.OnCancel(ctx, done) }
	startTaskIn(ctx, t, l, context.DeadlineExceeded, func(task *evloop.Task) error {
		wantErr(t, task.Await(wait), context.DeadlineExceeded)
		return task.Await(wait)
	})
	run(t, l)
	if took := l.Now().Sub(start); took != time.Minute {
		t.Errorf("it took %v", took)
	}
}

func TestOnCancelCallsOnceUnlessStopped(t *testing.T) {
	onEachClock(t, func(t *testing.T, l *evloop.Loop) {
		var tr trace
		note := func(name string) func(error) { return func(error) { tr.add(name) } }
		ctx, cancel := context.WithCancel(t.Context())
		stopEarly := l.OnCancel(ctx, note("early"))
		var stopLate func() bool
		hold := l.Hold()
		stopCalled := l.OnCancel(ctx, func(err error) {
			tr.add(fmt.Sprint(err, " ", stopLate()))
			hold()
		})
		stopLate = l.OnCancel(ctx, note("late"))
		tr.add(fmt.Sprint(stopEarly(), stopEarly()))
		go cancel()
		run(t, l)
		tr.add(fmt.Sprint(stopCalled()))
		untilClose, _ := l.WithTimeout(t.Context(), time.Hour)
		l.OnCancel(untilClose, note("closed"))
		l.OnCancel(t.Context(), note("never"))
		must(t, l.Close())
		tr.want(t, "true false", "context canceled true", "false", "closed")
	})
}
