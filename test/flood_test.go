package test_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// mostInATick is how many posts and completions the manual allows a tick.
const mostInATick = 2048

const floodSize = 10 * mostInATick

func TestFloodLeavesRoomForTimersAndIO(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, queue := range map[string]func(*evloop.Loop, func()){
		"posts":       func(l *evloop.Loop, fn func()) { must(t, l.Post(fn)) },
		"completions": func(l *evloop.Loop, fn func()) { evloop.Submit(cancelled, l, nopWork, func(int, error) { fn() }) },
	} {
		t.Run(name, func(t *testing.T) {
			l, ran := newLoop(t, nil), 0
			for i := range floodSize {
				queue(l, func() {
					if ran != i {
						t.Fatalf("item %d ran after %d others", i, ran)
					}
					ran++
				})
			}
			var atTimer, atEvent int
			check := func(last *int) func() {
				return func() {
					if ran-*last > mostInATick {
						t.Errorf("it waited for %d in a row", ran-*last)
					}
					*last = ran
				}
			}
			l.Every(0, check(&atTimer)).Unref()
			inEveryPoll(t, l, check(&atEvent)).Unref()
			run(t, l)
			if ran != floodSize || atEvent == 0 || atTimer == 0 {
				t.Errorf("%d ran; the last event came after %d, and the last timer after %d", ran, atEvent, atTimer)
			}
		})
	}
}

func TestEndOfARunDoesNotQueueBehindAFloodAndLosesNoPost(t *testing.T) {
	for name, end := range map[string]func(*evloop.Loop){
		"Stop":     (*evloop.Loop).Stop,
		"Shutdown": func(l *evloop.Loop) { l.Shutdown(0) },
	} {
		t.Run(name, func(t *testing.T) {
			l, ran := newLoop(t, nil), 0
			must(t, l.Post(func() { end(l) }))
			for range floodSize {
				must(t, l.Post(func() { ran++ }))
			}
			run(t, l)
			if ran > 2*mostInATick {
				t.Errorf("%d posts ran first", ran)
			}
			must(t, l.Close())
			if ran != floodSize {
				t.Errorf("%d posts ran in all", ran)
			}
		})
	}
}

func TestShutdownBeginsAheadOfAFloodAndGivesItGrace(t *testing.T) {
	l, ran, notices := newLoop(t, nil), 0, 0
	for range floodSize {
		must(t, l.Post(func() { ran++ }))
	}
	l.OnShutdown(func() {
		notices++
		if ran > mostInATick {
			t.Errorf("%d posts ran first", ran)
		}
	})
	l.Shutdown(patience)
	run(t, l)
	if ran != floodSize || notices != 1 {
		t.Errorf("%d posts ran, with %d notices", ran, notices)
	}
}

func TestEndOfAShutdownUnwindsMoreTasksThanAPassHolds(t *testing.T) {
	const tasks = 2 * mostInATick
	l, ended := newLoop(t, nil), 0
	for range tasks {
		l.Async(t.Context(), func(task *evloop.Task) error { return task.Sleep(time.Hour) }, func(error) { ended++ })
	}
	l.Shutdown(0)
	if err := l.Run(t.Context()); !errors.Is(err, os.ErrDeadlineExceeded) || ended != tasks {
		t.Errorf("%d tasks had ended when Run returned %v", ended, err)
	}
}

func TestAliveCountsTicksAndGatheredOutput(t *testing.T) {
	l := newLoop(t, nil)
	s, _ := silentConn(t, l)
	for kind, queue := range map[string]func(){
		"tick":      func() { l.NextTick(nop) },
		"microtask": func() { l.Microtask(nop) },
		"output": func() {
			_, err := s.Write([]byte("x"))
			must(t, err)
		},
	} {
		queue()
		if !l.Alive() {
			t.Errorf("a loop with a waiting %s is not alive", kind)
		}
		wantMention(t, l.WhyAlive(), kind)
		run(t, l)
		if l.Alive() {
			t.Errorf("it is still alive, for %v", l.WhyAlive())
		}
	}
	s.Abort()
}

func TestReadThatHasItsInputReturnsBeforeOnCloseInAFlood(t *testing.T) {
	testos.NeedNative(t, "input that one tick is sure to find")
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var tr trace
	conn := s.Conn()
	s.OnClose(func(error) { tr.add("closed") })
	l.Async(t.Context(), func(*evloop.Task) error {
		buf := make([]byte, 16)
		n, err := conn.Read(buf)
		tr.add(string(buf[:n]))
		return err
	}, nil)
	must(t, l.RunNoWait())
	for range 5000 {
		must(t, l.Post(nop))
	}
	must(t, conn.SetReadDeadline(time.Time{})) // which wakes the task, behind the posts
	put(t, peer, "input")
	awaitInput(t, s)
	l.Immediate(s.Abort)
	run(t, l)
	tr.want(t, "input", "closed")
}
