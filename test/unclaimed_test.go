package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evloop/evloop"
)

var errOnFire = errors.New("on fire")

// logLines passes on each record that a logger writes.
type logLines chan string

func (c logLines) Write(p []byte) (int, error) {
	c <- string(p)
	return len(p), nil
}

func TestErrorThatNobodyGetsIsLoggedUnlessItIsACancellation(t *testing.T) {
	starts := map[string]func(context.Context, *evloop.Loop, func() error){
		"task": func(ctx context.Context, l *evloop.Loop, fn func() error) {
			l.Async(ctx, func(*evloop.Task) error { return fn() }, nil)
		},
	}
	for name, start := range map[string]func(context.Context, *evloop.Loop, func(context.Context) (int, error), func(int, error)){
		"Submit": evloop.Submit[int], "Compute": evloop.Compute[int], "Go": evloop.Go[int],
	} {
		starts[name] = func(ctx context.Context, l *evloop.Loop, fn func() error) {
			start(ctx, l, func(context.Context) (int, error) { return 0, fn() }, nil)
		}
	}
	for name, start := range starts {
		t.Run(name, func(t *testing.T) {
			logger, text := textLogger()
			l := newLoop(t, &evloop.Options{Logger: logger})
			ctx, cancel := context.WithCancel(t.Context())
			start(t.Context(), l, func() error { return nil })
			start(ctx, l, func() error { cancel(); return fmt.Errorf("gave up: %w", ctx.Err()) })
			run(t, l)
			start(ctx, l, func() error { return errOnFire })
			run(t, l)
			if text.Len() > 0 {
				t.Fatalf("logged %s", text)
			}
			start(t.Context(), l, func() error { return errOnFire })
			start(t.Context(), l, func() error { return fmt.Errorf("its own timeout: %w", context.DeadlineExceeded) })
			run(t, l)
			wantMention(t, text, name+" failed", "on fire", "its own timeout", "unclaimed_test.go")
		})
	}
}

func TestRefusalAndPanicOfAJobWithoutDoneAreLogged(t *testing.T) {
	logger, text := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger, MaxGo: 1})
	evloop.Go(t.Context(), l, func(context.Context) (int, error) { panic("on fire") }, nil)
	evloop.Go(t.Context(), l, nopWork, nil)
	run(t, l)
	wantMention(t, text, evloop.ErrQueueFull.Error(), "on fire", "stack=")
}

func TestOnlyTheTaskErrorThatWaitDropsIsLogged(t *testing.T) {
	logger, text := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	failing := func(err error) *evloop.Task {
		return l.Async(t.Context(), func(*evloop.Task) error { return err }, nil)
	}
	l.Async(t.Context(), func(task *evloop.Task) error {
		first, second := failing(errOnFire), failing(errors.New("flooded"))
		must(t, task.Sleep(0))
		return task.Wait(first, second)
	}, func(err error) { wantErr(t, err, errOnFire) })
	run(t, l)
	if got := text.String(); strings.Count(got, "flooded") != 1 || strings.Contains(got, "on fire") {
		t.Errorf("logged %s", got)
	}
}

func TestTaskErrorIsLoggedWhileOtherTasksLiveOn(t *testing.T) {
	checkLeaks(t)
	synctest.Test(t, func(t *testing.T) {
		lines := make(logLines, 1)
		l, err := evloop.New(&evloop.Options{Logger: slog.New(slog.NewTextHandler(lines, nil))})
		must(t, err)
		l.Async(t.Context(), func(task *evloop.Task) error { return task.Sleep(time.Hour) }, nil)
		l.Async(t.Context(), func(*evloop.Task) error { return errOnFire }, nil)
		stop := runInBackground(t, l)
		wantMention(t, await(t, lines), "on fire")
		stop()
		must(t, l.Close())
	})
}

func TestCancellingATaskEndsItsWaitForAFlush(t *testing.T) {
	l := newLoop(t, nil)
	s, _ := silentConn(t, l)
	ctx, cancel := context.WithCancel(t.Context())
	var got error
	l.Async(ctx, func(task *evloop.Task) error {
		defer s.Abort()
		_, err := s.Write(make([]byte, 32<<20))
		must(t, err)
		l.AfterFunc(0, cancel)
		return task.Await(func(_ context.Context, done func(error)) { s.Flush(done) })
	}, func(err error) { got = err })
	run(t, l)
	wantErr(t, got, context.Canceled)
}

// A gate is a lock that a test can also break open.
type gate chan struct{}

func (g gate) pass(inside func()) {
	g <- struct{}{}
	inside()
}

func (g gate) Write(p []byte) (int, error) {
	g.pass(nop)
	return len(p), nil
}

func sleepInside(g gate) func(*evloop.Task) error {
	return func(task *evloop.Task) (err error) {
		g.pass(func() { err = task.Sleep(time.Hour) })
		return err
	}
}

func callbackAtGate(l *evloop.Loop, g gate) {
	l.AfterFunc(time.Second, func() { g.pass(l.Stop) }) // by when the loop has fallen asleep
}

func taskAtGate(l *evloop.Loop, g gate) {
	l.Async(context.Background(), func(*evloop.Task) error {
		g.pass(l.Stop)
		return nil
	}, nil)
}

// The cases run side by side, since each takes over 5 s.
func TestDeadlockWithASuspendedTaskLogsBothStacks(t *testing.T) {
	checkLeaks(t)
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	must(t, err)
	defer stderr.Close()
	defer func(original *os.File) { os.Stderr = original }(os.Stderr)
	os.Stderr = stderr
	synctest.Test(t, deadlockThreeLoops)
	logged, err := os.ReadFile(stderr.Name())
	must(t, err)
	wantMention(t, string(logged), "deadlock", "taskAtGate", "sleepInside")
}

// deadlockThreeLoops leaves the report of the one whose logger is stuck too to standard error.
func deadlockThreeLoops(t *testing.T) {
	var loops sync.WaitGroup
	defer loops.Wait()
	deadlock := func(g gate, log io.Writer, contend func(*evloop.Loop, gate)) (breakOpen func()) {
		l, err := evloop.New(&evloop.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		must(t, err)
		l.Async(t.Context(), sleepInside(g), nil)
		contend(l, g)
		loops.Go(func() { wantErr(t, errors.Join(l.Run(t.Context()), l.Close()), nil) })
		return func() {
			<-g
			<-g
		}
	}
	ofCallback, ofTask, aroundLogger := make(logLines, 1), make(logLines, 1), make(gate, 1)
	defer deadlock(make(gate, 1), ofCallback, callbackAtGate)()
	defer deadlock(make(gate, 1), ofTask, taskAtGate)()
	defer deadlock(aroundLogger, aroundLogger, taskAtGate)()

	wantMention(t, await(t, ofTask), "deadlock", "taskAtGate", "sleepInside")
	wantMention(t, await(t, ofCallback), "deadlock", "callbackAtGate", "sleepInside")
	time.Sleep(patience) // of the bubble's time
}
