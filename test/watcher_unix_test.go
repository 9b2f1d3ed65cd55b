//go:build unix

package test_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func TestWatcherReportsWhatItAskedForWhileItHolds(t *testing.T) {
	l := newLoop(t, nil)
	fd, peer := fdPair(t)
	var tr trace
	w, err := l.Watch(fd, evloop.Readable, func(e evloop.Events) { tr.add(e.String()) })
	must(t, err)
	must(t, l.RunNoWait())
	tr.want(t)
	sendByte(t, peer)
	for _, events := range []evloop.Events{evloop.Readable, evloop.Readable, evloop.Writable, 0, evloop.Readable | evloop.Writable} {
		must(t, w.SetEvents(events))
		if on := events != 0; w.Active() != on || l.Alive() != on {
			t.Errorf("watching %v: active %v, alive %v", events, w.Active(), l.Alive())
		}
		must(t, l.RunOnce())
	}
	tr.want(t, "Readable", "Readable", "Writable", "Readable|Writable")
	wantMention(t, evloop.Events(0), "0")
}

func TestWatcherWakesASleepingLoop(t *testing.T) {
	l := newLoop(t, nil)
	fd, peer := fdPair(t)
	got := make(chan struct{}, 1)
	watchReadable(t, l, fd, func() {
		if n, _ := unix.Read(fd, make([]byte, 1)); n == 1 {
			got <- struct{}{}
		}
	})
	runInBackground(t, l)
	for range 100 {
		sendByte(t, peer)
		await(t, got)
	}
}

func TestWatcherShowsAHangUpAsTheRequestedEvents(t *testing.T) {
	testos.NeedNative(t, "Watch")
	l := newLoop(t, nil)
	var tr trace
	for end, events := range []evloop.Events{evloop.Readable, evloop.Writable} {
		var pipe [2]int
		must(t, unix.Pipe(pipe[:]))
		w, err := l.Watch(pipe[end], events, func(e evloop.Events) { tr.add(e.String()); l.Stop() })
		must(t, err)
		must(t, unix.Close(pipe[1-end]))
		run(t, l)
		must(t, w.Close())
		must(t, unix.Close(pipe[end]))
	}
	tr.want(t, "Readable", "Writable")
}

func TestWatchedDescriptorStaysOpenAndKeepsItsFlags(t *testing.T) {
	l := newLoop(t, nil)
	fd := readableFD(t)
	watchReadable(t, l, fd, l.Stop)
	run(t, l)
	must(t, l.Close())
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	must(t, err)
	if flags&unix.O_NONBLOCK != 0 {
		t.Error("the descriptor was made non-blocking")
	}
}

func TestWatchSaysWhyItRefuses(t *testing.T) {
	l := newLoop(t, nil)
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	defer file.Close()
	dir, err := os.Open(t.TempDir())
	must(t, err)
	defer dir.Close()
	watched, free := fdPair(t)
	watchReadable(t, l, watched, nop).Unref()
	closed, err := unix.Dup(free)
	must(t, err)
	must(t, unix.Close(closed))

	for _, c := range []struct {
		fd     int
		events evloop.Events
		why    string
		errno  error
	}{
		{int(file.Fd()), evloop.Readable, "regular file", unix.EPERM},
		{int(dir.Fd()), evloop.Readable, "directory", unix.EPERM},
		{closed, evloop.Readable, "closed", unix.EBADF},
		{-1, evloop.Readable, "closed", unix.EBADF},
		{watched, evloop.Writable, "already watched", unix.EEXIST},
		{free, 0x80, "unknown events", unix.EINVAL},
	} {
		_, err := l.Watch(c.fd, c.events, func(evloop.Events) {})
		wantErr(t, err, c.errno)
		wantMention(t, err, c.why)
	}
	if l.Alive() {
		t.Error("a refused watcher keeps the loop alive")
	}
}

func TestStoppedWatcherGivesUpItsDescriptor(t *testing.T) {
	l := newLoop(t, nil)
	fd, err := unix.Dup(readableFD(t))
	must(t, err)
	first := watchReadable(t, l, fd, nop)
	must(t, first.SetEvents(0))
	second := watchReadable(t, l, fd, nop)
	wantErr(t, first.SetEvents(evloop.Readable), unix.EEXIST)
	must(t, second.Close())
	wantErr(t, second.SetEvents(evloop.Readable), evloop.ErrClosed)
	must(t, unix.Close(fd))
	wantErr(t, first.SetEvents(evloop.Readable), unix.EBADF)
	run(t, l)
}

func TestFetchedEventReachesNeitherAClosedWatcherNorItsSuccessor(t *testing.T) {
	l := newLoop(t, nil)
	silent, _ := fdPair(t)
	fds := [2]int{readableFD(t), readableFD(t)}
	var tr trace
	var watchers [2]*evloop.Watcher
	for i := range watchers {
		watchers[i] = watchReadable(t, l, fds[i], func() {
			tr.add("first")
			must(t, watchers[1-i].Close())
			must(t, unix.Dup2(silent, fds[1-i]))
			watchReadable(t, l, fds[1-i], tr.fn("successor"))
		})
	}
	must(t, l.RunOnce())
	tr.want(t, "first")
}

func TestEveryReadyWatcherHasATurnInOneTick(t *testing.T) {
	l := newLoop(t, nil)
	turns := make([]int, 1500) // more than one call to the kernel returns
	for i := range turns {
		defer watchReadable(t, l, readableFD(t), func() { turns[i]++ }).Close()
	}
	must(t, l.RunOnce())
	for i, n := range turns {
		if n == 0 {
			t.Fatalf("watcher %d had no turn", i)
		}
	}
}

func sendByte(t testing.TB, fd int) {
	t.Helper()
	_, err := unix.Write(fd, []byte{0})
	must(t, err)
}
