package test_test

import (
	"context"
	"errors"
	"iter"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/goid"
)

// elsewhere calls fn on another goroutine, and returns what it panics with.
func elsewhere(fn func()) any {
	result := make(chan any)
	go func() { result <- panicOf(fn) }()
	return <-result
}

// inEachContext calls fn from each kind of code that has the use of a running loop.
func inEachContext(t *testing.T, fn func(*testing.T, *evloop.Loop)) {
	asTask := func(t *testing.T, l *evloop.Loop) {
		for range 2 { // so that they take turns
			l.Async(t.Context(), func(task *evloop.Task) error {
				fn(t, l)
				must(t, task.Sleep(0))
				fn(t, l)
				return nil
			}, nil)
		}
		run(t, l)
	}
	t.Run("callback", func(t *testing.T) {
		l := newLoop(t, nil)
		l.Immediate(func() { fn(t, l) })
		run(t, l)
	})
	t.Run("task", func(t *testing.T) { asTask(t, newLoop(t, nil)) })
	t.Run("task under a locked thread", func(t *testing.T) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		asTask(t, newLoop(t, nil))
	})
	t.Run("Close", func(t *testing.T) {
		l := newLoop(t, nil)
		l.Async(t.Context(), func(task *evloop.Task) error {
			defer fn(t, l)
			return task.Sleep(time.Hour)
		}, nil)
		must(t, l.RunNoWait())
		must(t, l.Post(func() { fn(t, l) }))
		must(t, l.Close())
	})
}

func TestCallFromAnotherGoroutinePanicsWithItsName(t *testing.T) {
	if !goid.Fast {
		t.Skip("this architecture checks only Call and Conn")
	}
	inEachContext(t, func(t *testing.T, l *evloop.Loop) {
		timer, hook, immediate := l.AfterFunc(time.Hour, nop), l.NewCheck(nop), l.Immediate(nop)
		for name, call := range map[string]func(){
			"AfterFunc":       func() { l.AfterFunc(0, nop) },
			"Every":           func() { l.Every(0, nop) },
			"OnShutdown":      func() { l.OnShutdown(nop) },
			"NextTick":        func() { l.NextTick(nop) },
			"Microtask":       func() { l.Microtask(nop) },
			"Immediate":       func() { l.Immediate(nop) },
			"NewIdle":         func() { l.NewIdle(nop) },
			"Alive":           func() { l.Alive() },
			"WhyAlive":        func() { l.WhyAlive() },
			"Submit":          func() { evloop.Submit(t.Context(), l, nopWork, nil) },
			"Async":           func() { l.Async(t.Context(), func(*evloop.Task) error { return nil }, nil) },
			"Timer.Reset":     func() { timer.Reset(0) },
			"Timer.Stop":      func() { timer.Stop() },
			"Close":           func() { _ = timer.Close() },
			"OnClose":         func() { timer.OnClose(func(error) {}) },
			"Unref":           timer.Unref,
			"Hook.Start":      hook.Start,
			"Hook.Stop":       hook.Stop,
			"Immediate.Stop":  func() { immediate.Stop() },
			"Immediate.Unref": immediate.Unref,
		} {
			wantMention(t, elsewhere(call), name+" called from another goroutine", "Post")
		}
		timer.Stop()
		hook.Stop()
		if v := elsewhere(func() { l.Hold()(); l.Stats(); l.ResetLag(); l.Now() }); v != nil {
			t.Errorf("a method for any goroutine panicked: %v", v)
		}
	})
}

func TestAnyGoroutineMayUseALoopBetweenRuns(t *testing.T) {
	l, fired := newLoop(t, nil), 0
	for range 2 {
		if v := elsewhere(func() { l.AfterFunc(0, func() { fired++ }) }); v != nil {
			t.Fatal(v)
		}
		run(t, l)
	}
	if fired != 2 {
		t.Errorf("%d timers fired", fired)
	}
}

func TestIteratorThatACallbackPullsMayUseTheLoop(t *testing.T) {
	l, fired := newLoop(t, nil), false
	l.Immediate(func() {
		next, stop := iter.Pull(func(func(int) bool) { l.AfterFunc(0, func() { fired = true }) })
		defer stop()
		next()
	})
	run(t, l)
	if !fired {
		t.Error("the timer did not fire")
	}
}

func TestCallFromTheLoopIsAnError(t *testing.T) {
	inEachContext(t, func(t *testing.T, l *evloop.Loop) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		wantMention(t, l.Call(ctx, func() { t.Error("it ran") }), "wait for itself")
	})
}

// silentConn returns a stream's Conn, whose peer stays silent and reads nothing.
func silentConn(t *testing.T, l *evloop.Loop) (*evloop.Stream, net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	far, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { far.Close() })
	s, err := l.Adopt(near, nil)
	must(t, err)
	return s, s.Conn()
}

func TestConnRefusesAGoroutineThatItsTaskStarted(t *testing.T) {
	l := newLoop(t, nil)
	_, conn := silentConn(t, l)
	l.Async(t.Context(), func(task *evloop.Task) error {
		var readErr, writeErr error
		elsewhere(func() {
			_, readErr = conn.Read(make([]byte, 1))
			_, writeErr = conn.Write([]byte("x"))
		})
		wantMention(t, readErr, "only inside a task")
		wantMention(t, writeErr, "only inside a task")
		wantMention(t, elsewhere(func() { _ = task.Sleep(0) }), "outside its task")
		return nil
	}, nil)
	run(t, l)
}

// crypto/tls, for one, closes a connection from a goroutine of its own when a context ends.
func TestAnotherGoroutineCanInterruptAConn(t *testing.T) {
	for want, interrupt := range map[error]func(net.Conn) error{
		net.ErrClosed:          net.Conn.Close,
		os.ErrDeadlineExceeded: func(c net.Conn) error { return c.SetDeadline(time.Unix(1, 0)) },
	} {
		t.Run(want.Error(), func(t *testing.T) {
			l := newLoop(t, nil)
			s, conn := silentConn(t, l)
			var got error
			l.Async(t.Context(), func(*evloop.Task) error {
				defer s.Abort()
				elsewhere(func() { got = interrupt(conn) })
				_, err := conn.Read(make([]byte, 1))
				return errors.Join(got, err)
			}, func(err error) { got = err })
			run(t, l)
			wantErr(t, got, want)
		})
	}
}
