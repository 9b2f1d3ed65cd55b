package test_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/evloop/evloop"
)

// countTo sends 0 to n-1 on a new channel, and closes it.
func countTo(n, capacity int) <-chan int {
	ch := make(chan int, capacity)
	go func() {
		defer close(ch)
		for i := range n {
			ch <- i
		}
	}()
	return ch
}

func wantCount(t *testing.T, got []int, n int) {
	t.Helper()
	for i, v := range got {
		if v != i {
			t.Fatalf("value %d is %d", i, v)
		}
	}
	if len(got) != n {
		t.Fatalf("got %d values, want %d", len(got), n)
	}
}

func TestReceiverDeliversInOrderThenEndsThenCloses(t *testing.T) {
	for _, capacity := range []int{0, 1, 1000} {
		t.Run(fmt.Sprint(capacity), func(t *testing.T) {
			l := newLoop(t, nil)
			var got []int
			var tr trace
			r := evloop.Receive(l, countTo(5000, capacity), func(v int) { got = append(got, v) })
			r.OnEnd(func() { tr.add(fmt.Sprint("end after ", len(got))) })
			r.OnClose(func(err error) { tr.add(fmt.Sprint("close ", err)) })
			run(t, l)
			wantCount(t, got, 5000)
			tr.want(t, "end after 5000", "close <nil>")
			wantErr(t, r.Close(), evloop.ErrClosed)
		})
	}
}

func TestPausedReceiverLeavesValuesAndEndInTheChannel(t *testing.T) {
	l := newLoop(t, nil)
	ch := make(chan string, 3)
	ch <- "a"
	ch <- "b"
	ch <- "c"
	close(ch)
	var tr trace
	var r *evloop.Receiver[string]
	r = evloop.Receive(l, ch, func(v string) {
		tr.add(v)
		r.Pause()
	})
	r.OnEnd(tr.fn("end"))
	for left := 2; left >= 0; left-- {
		run(t, l)
		if len(ch) != left || len(tr) != 3-left || r.Active() {
			t.Fatalf("paused after %q with %d values left, want %d", tr, len(ch), left)
		}
		r.Resume()
	}
	run(t, l)
	tr.want(t, "a", "b", "c", "end")
}

func TestReceiverNeverLosesAValueThatItTook(t *testing.T) {
	type receiver = *evloop.Receiver[string]
	for name, c := range map[string]struct {
		act  func(*testing.T, *evloop.Loop, receiver, *trace)
		want []string
	}{
		"Close": {func(t *testing.T, l *evloop.Loop, r receiver, _ *trace) {
			must(t, r.Close())
			run(t, l)
		}, []string{"taken", "close <nil>"}},
		"Pause and Resume": {func(t *testing.T, l *evloop.Loop, r receiver, tr *trace) {
			r.Pause()
			run(t, l)
			tr.add("resume")
			r.Resume()
			must(t, l.RunNoWait())
		}, []string{"resume", "taken"}},
		"Pause and Close": {func(t *testing.T, l *evloop.Loop, r receiver, _ *trace) {
			r.Pause()
			run(t, l)
			must(t, r.Close())
			run(t, l)
		}, []string{"taken", "close <nil>"}},
		"Pause and Loop.Close": {func(t *testing.T, l *evloop.Loop, r receiver, _ *trace) {
			r.Pause()
			must(t, l.Close())
		}, []string{"taken", "close evloop: closed"}},
		"Loop.Close": {func(t *testing.T, l *evloop.Loop, _ receiver, _ *trace) {
			must(t, l.Close())
		}, []string{"taken", "close evloop: closed"}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			var tr trace
			ch := make(chan string)
			r := evloop.Receive(l, ch, tr.add)
			r.OnClose(func(err error) { tr.add(fmt.Sprint("close ", err)) })
			must(t, l.RunNoWait())
			ch <- "taken"
			c.act(t, l, r, &tr)
			tr.want(t, c.want...)
		})
	}
}

func TestStoppedReceiverTakesNothingMore(t *testing.T) {
	l := newLoop(t, nil)
	ch := make(chan int, 1)
	for i := range 200 {
		r := evloop.Receive(l, ch, func(int) { t.Error("a value was delivered") })
		must(t, l.RunNoWait())
		if i%2 == 0 {
			r.Pause()
		} else {
			must(t, r.Close())
		}
		ch <- i
		runtime.Gosched()
		run(t, l)
		if len(ch) != 1 {
			t.Fatal("the value was taken")
		}
		<-ch
	}
}

func TestReceiversThatComeAndGoKeepEveryValueInOrder(t *testing.T) {
	l := newLoop(t, nil)
	const n = 20000
	ch, random := countTo(n, 0), rand.New(rand.NewPCG(1, 2))
	var got []int
	keep := func(v int) { got = append(got, v) }
	r := evloop.Receive(l, ch, keep)
	var meddler *evloop.Hook
	meddler = l.NewIdle(func() {
		switch choice := random.IntN(4); {
		case len(got) == n:
			meddler.Stop()
			r.Resume()
		case choice == 0:
			r.Pause()
		case choice == 1:
			_ = r.Close() // it may have reached the end
			r = evloop.Receive(l, ch, keep)
		default:
			r.Resume()
		}
	})
	run(t, l)
	wantCount(t, got, n)
}

func TestChannelThatNeverEmptiesLeavesRoomForTimers(t *testing.T) {
	l := newLoop(t, nil)
	ch := make(chan int, 1)
	ch <- 0
	r := evloop.Receive(l, ch, func(v int) { ch <- v + 1 })
	ticks := 0
	var timer *evloop.Timer
	timer = l.Every(0, func() {
		if ticks++; ticks == 5 {
			timer.Stop()
			r.Unref() // and now it must not keep the loop alive either
		}
	})
	run(t, l)
	if ticks != 5 {
		t.Errorf("the timer fired %d times", ticks)
	}
}

func TestReceiverGoesOnAfterAPanicLeavesTheRun(t *testing.T) {
	l := newLoop(t, nil)
	var got []int
	evloop.Receive(l, countTo(5, 5), func(v int) {
		if got = append(got, v); v == 2 {
			panic("boom")
		}
	})
	func() {
		defer func() {
			if v := recover(); v != "boom" {
				t.Errorf("recovered %v", v)
			}
		}()
		run(t, l)
	}()
	run(t, l)
	wantCount(t, got, 5)
}

func TestChannelsCarryMessagesBetweenLoops(t *testing.T) {
	a, b := newLoop(t, nil), newLoop(t, nil)
	there, back := make(chan int, 1), make(chan int, 1)
	evloop.Receive(b, there, func(v int) { back <- v * 2 }).OnEnd(func() { close(back) })
	runInBackground(t, b)
	var got []int
	evloop.Receive(a, back, func(v int) {
		if got = append(got, v); v < 16 {
			there <- v
		} else {
			close(there)
		}
	})
	there <- 1
	run(t, a)
	if !slices.Equal(got, []int{2, 4, 8, 16}) {
		t.Errorf("got %v", got)
	}
}

func TestReceiveOnAClosedLoopTakesNothing(t *testing.T) {
	l := newLoop(t, nil)
	must(t, l.Close())
	ch := make(chan int, 1)
	ch <- 1
	r := evloop.Receive(l, ch, func(int) { t.Error("a value was delivered") })
	r.Resume()
	wantErr(t, r.Close(), evloop.ErrClosed)
	if len(ch) != 1 || l.Alive() {
		t.Error("the receiver started")
	}
}
