package test_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func nop() {}

func nopWork(context.Context) (int, error) { return 0, nil }

func newVirtualLoop(t testing.TB) *evloop.Loop {
	t.Helper()
	return newLoop(t, &evloop.Options{VirtualTime: true})
}

// panicOf returns what fn panics with, or nil.
func panicOf(fn func()) (value any) {
	defer func() { value = recover() }()
	fn()
	return nil
}

// wantMention fails the test unless got, printed, contains each of parts.
func wantMention(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(got); !strings.Contains(text, part) {
			t.Errorf("%q does not mention %q", text, part)
		}
	}
}

// textLogger returns a logger and the text that it has written.
func textLogger() (*slog.Logger, *strings.Builder) {
	text := new(strings.Builder)
	return slog.New(slog.NewTextHandler(text, nil)), text
}

// fdPair returns two connected sockets to watch, closed when the test ends.
func fdPair(t testing.TB) (a, b int) {
	t.Helper()
	near, far := filePair(t)
	return int(near.Fd()), int(far.Fd())
}

// readableFD returns a socket to watch, with one byte waiting.
func readableFD(t testing.TB) int {
	t.Helper()
	near, far := filePair(t)
	_, err := far.Write([]byte{0})
	must(t, err)
	return int(near.Fd())
}

func filePair(t testing.TB) (a, b *os.File) {
	t.Helper()
	testos.NeedNative(t, "Watch")
	a, b = testos.SocketPair(t)
	t.Cleanup(func() { must(t, errors.Join(a.Close(), b.Close())) })
	return a, b
}

// inEveryPoll calls fn in each tick's poll phase, or just after it where nothing can be watched.
func inEveryPoll(t testing.TB, l *evloop.Loop, fn func()) evloop.Handle {
	t.Helper()
	if testos.Portable {
		return l.NewCheck(fn)
	}
	return watchReadable(t, l, readableFD(t), fn)
}

func watchReadable(t testing.TB, l *evloop.Loop, fd int, fn func()) *evloop.Watcher {
	t.Helper()
	w, err := l.Watch(fd, evloop.Readable, func(evloop.Events) { fn() })
	must(t, err)
	return w
}

// inEachSleep runs test on a loop in each of the states that make it sleep differently.
func inEachSleep(t *testing.T, test func(*testing.T, *evloop.Loop)) {
	t.Run("nothing watched", func(t *testing.T) { test(t, newLoop(t, nil)) })
	t.Run("descriptor watched", func(t *testing.T) {
		l := newLoop(t, nil)
		silent, _ := fdPair(t)
		watchReadable(t, l, silent, nop).Unref()
		test(t, l)
	})
	t.Run("timer set", func(t *testing.T) {
		l := newLoop(t, nil)
		l.AfterFunc(10*patience, nop).Unref()
		test(t, l)
	})
}

// useProcessors sets GOMAXPROCS until the test ends.
func useProcessors(t testing.TB, n int) {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// liveHeapBytes returns the size of what is still reachable.
func liveHeapBytes() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
