package test_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// patience bounds every wait, so that a hang is a failure with a name.
const patience = 30 * time.Second

// checkLeaks fails the test if it ends with more goroutines or descriptors than it
// has now. Call it first, since clean-ups run in reverse. Tests that use it cannot
// run in parallel.
func checkLeaks(t testing.TB) {
	t.Helper()
	goroutines, before := goleak.IgnoreCurrent(), testos.OpenDescriptors(t)
	t.Cleanup(func() {
		goleak.VerifyNone(t, goroutines, goleak.IgnoreAnyFunction(testos.JSEvents))
		if after := testos.OpenDescriptors(t); after > before {
			t.Errorf("%d descriptors are open, and %d were at the start", after, before)
		}
	})
}

// newLoop returns a loop that is closed, and checked for leaks, when the test ends.
// A test that expects an error from Close calls it itself.
func newLoop(t testing.TB, opts *evloop.Options) *evloop.Loop {
	t.Helper()
	checkLeaks(t)
	if testos.Windows {
		t.TempDir() // so that it is removed after the loop has closed its files
	}
	l, err := evloop.New(opts)
	must(t, err)
	t.Cleanup(func() {
		if err := l.Close(); err != nil && err != evloop.ErrClosed && !t.Skipped() { //nolint:errorlint // a loss may wrap ErrClosed
			t.Errorf("Close: %v", err)
		}
	})
	return l
}

// run runs l until it is out of work or stopped.
func run(t testing.TB, l *evloop.Loop) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	must(t, l.Run(ctx))
}

// runInBackground runs l on another goroutine until stop is called or the test ends.
func runInBackground(t testing.TB, l *evloop.Loop) (stop func()) {
	release := l.Hold()
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := l.Run(ctx); err != nil && !errors.Is(err, context.Canceled) {
			t.Errorf("Run: %v", err)
		}
	}()
	stop = func() {
		cancel()
		<-ended
		release()
	}
	t.Cleanup(stop)
	return stop
}

// await receives from c, or fails the test.
func await[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("timed out waiting on a channel")
		panic("unreachable")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got error %v, want %v", got, want)
	}
}

// trace records what happened, in order.
type trace []string

func (tr *trace) add(event string) { *tr = append(*tr, event) }

// fn returns a callback that records event.
func (tr *trace) fn(event string) func() { return func() { tr.add(event) } }

func (tr *trace) want(t testing.TB, events ...string) {
	t.Helper()
	if !slices.Equal(*tr, events) {
		t.Errorf("got  %q\nwant %q", *tr, events)
	}
}
