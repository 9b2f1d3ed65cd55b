package test_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/evloop/evloop"
)

func TestPingPongPostsLoseNoWakeUp(t *testing.T) {
	inEachSleep(t, func(t *testing.T, l *evloop.Loop) {
		const senders, rounds = 4, 500
		ran := 0
		for range senders {
			release := l.Hold()
			go func() {
				defer release()
				pong := make(chan struct{}, 1)
				for range rounds {
					if l.Post(func() { ran++; pong <- struct{}{} }) != nil {
						return
					}
					<-pong
				}
			}()
		}
		run(t, l)
		if ran != senders*rounds {
			t.Errorf("%d posts ran, want %d", ran, senders*rounds)
		}
	})
}

func TestPostsRunOnceInTheirSendersOrder(t *testing.T) {
	l := newLoop(t, nil)
	const posts = 5000
	var inOrder [4]int
	for sender := range inOrder {
		release := l.Hold()
		go func() {
			defer release()
			for i := range posts {
				_ = l.Post(func() { // a refusal shows in the count
					if inOrder[sender] != i {
						t.Errorf("sender %d: post %d ran in place %d", sender, i, inOrder[sender])
					}
					inOrder[sender]++
				})
			}
		}()
	}
	run(t, l)
	if inOrder != [4]int{posts, posts, posts, posts} {
		t.Errorf("ran %v, want %d each", inOrder, posts)
	}
}

func TestChainOfPostsAdvancesNineStepsATick(t *testing.T) {
	l := newLoop(t, nil)
	steps := 0
	var again func()
	again = func() { steps++; _ = l.Post(again) } // refused only by Close
	must(t, l.Post(again))
	must(t, l.RunNoWait())
	if steps != 9 {
		t.Errorf("%d steps, want 9", steps)
	}
}

func TestPostLimitCountsThoseStillWaiting(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxPosts: 2})
	var tr trace
	must(t, l.Post(func() {
		must(t, l.Post(tr.fn("third")))
		wantErr(t, l.Post(tr.fn("refused")), evloop.ErrQueueFull)
	}))
	must(t, l.Post(tr.fn("second")))
	wantErr(t, l.Post(tr.fn("refused")), evloop.ErrQueueFull)
	wantErr(t, l.Call(t.Context(), tr.fn("refused")), evloop.ErrQueueFull)
	run(t, l)
	tr.want(t, "second", "third")
	must(t, errors.Join(l.Post(nop), l.Post(nop)))
}

func TestFullPostQueueStillTakesCompletions(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxPosts: 1})
	must(t, l.Post(nop))
	var tr trace
	evloop.Submit(t.Context(), l, nopWork, func(int, error) { tr.add("done") })
	run(t, l)
	tr.want(t, "done")
}

func TestPostDuringCloseRunsOrIsRefused(t *testing.T) {
	checkLeaks(t)
	for range 50 {
		l, err := evloop.New(&evloop.Options{MaxPosts: 100})
		must(t, err)
		var accepted atomic.Int64
		var ran int64
		var senders sync.WaitGroup
		for range 3 {
			senders.Go(func() {
				for {
					err := l.Post(func() { ran++ })
					if errors.Is(err, evloop.ErrClosed) {
						return
					} else if err == nil {
						accepted.Add(1)
					}
					runtime.Gosched()
				}
			})
		}
		l.AfterFunc(patience, nop)
		must(t, l.RunOnce())
		must(t, l.Close())
		senders.Wait()
		if ran != accepted.Load() {
			t.Fatalf("%d posts were accepted and %d ran", accepted.Load(), ran)
		}
	}
}

// queuedCall starts a Call on a loop that is neither running nor alive, and returns once it is queued.
func queuedCall(ctx context.Context, l *evloop.Loop, fn func()) <-chan error {
	result := make(chan error, 1)
	go func() { result <- l.Call(ctx, fn) }()
	for !l.Alive() {
		runtime.Gosched()
	}
	return result
}

func TestCallThatReportsItsContextNeverRuns(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	ctx, cancel := context.WithCancel(t.Context())
	result := queuedCall(ctx, l, tr.fn("withdrawn"))
	cancel()
	wantErr(t, await(t, result), context.Canceled)
	wantErr(t, l.Call(ctx, tr.fn("too late")), context.Canceled)
	run(t, l)
	tr.want(t)
}

func TestCallWaitsForAFunctionThatHasBegun(t *testing.T) {
	l := newLoop(t, nil)
	runInBackground(t, l)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var tr trace
	must(t, l.Call(ctx, func() {
		cancel()
		for range 100 {
			runtime.Gosched()
		}
		tr.add("finished")
	}))
	tr.want(t, "finished")
}

func TestCallRacingItsContextRunsExactlyWhenItSucceeds(t *testing.T) {
	l := newLoop(t, nil)
	stop := runInBackground(t, l)
	ran, succeeded := 0, 0
	for range 2000 {
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if l.Call(ctx, func() { ran++ }) == nil {
			succeeded++
		}
	}
	stop()
	must(t, l.Close())
	if ran != succeeded {
		t.Errorf("%d calls ran and %d succeeded", ran, succeeded)
	}
}

func TestCallReturnsItsPanicToTheCallerAlone(t *testing.T) {
	for _, onPanic := range []func(*evloop.PanicError){nil, func(e *evloop.PanicError) { t.Errorf("OnPanic got %v", e) }} {
		l := newLoop(t, &evloop.Options{OnPanic: onPanic})
		runInBackground(t, l)
		err := l.Call(t.Context(), func() { panic(io.EOF) })
		if _, ok := errors.AsType[*evloop.PanicError](err); !ok {
			t.Errorf("got %v, want a PanicError", err)
		}
		wantErr(t, err, io.EOF)
		must(t, l.Call(t.Context(), nop))
	}
}

func TestQueuedCallRunsInsideClose(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	result := queuedCall(t.Context(), l, tr.fn("call"))
	must(t, l.Close())
	must(t, await(t, result))
	tr.want(t, "call")
}

func TestReleasingAHoldTwiceLeavesOthersInForce(t *testing.T) {
	l := newLoop(t, nil)
	first, second := l.Hold(), l.Hold()
	first()
	first()
	if !l.Alive() {
		t.Error("not alive with a hold in force")
	}
	second()
	if l.Alive() {
		t.Error("alive with every hold released")
	}
}
