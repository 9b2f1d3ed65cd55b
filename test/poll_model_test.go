//go:build linux && kqueuemodel

package test_test

import (
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/kqmodel"
)

// injectFaults turns f on until stop is called or the test ends. The test fails if
// f never struck, since it would then have shown nothing.
func injectFaults(t *testing.T, f kqmodel.Faults) (stop func() int) {
	stop = kqmodel.Inject(f)
	t.Cleanup(func() {
		if stop() == 0 {
			t.Errorf("%+v never struck", f)
		}
	})
	return stop
}

// modelSockets returns a connected pair, of which the first has a byte to read.
func modelSockets(t *testing.T) (int, int) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() {
		must(t, kqmodel.Close(fds[0]))
		must(t, kqmodel.Close(fds[1]))
	})
	_, err = unix.Write(fds[1], []byte{0})
	must(t, err)
	return fds[0], fds[1]
}

var kqueueWaitFaults = map[string]kqmodel.Faults{
	"EINTR":     {WaitError: unix.EINTR},
	"ETIMEDOUT": {WaitError: unix.ETIMEDOUT},
}

func TestKqueueFaultsLoseNoEvent(t *testing.T) {
	for name, f := range map[string]kqmodel.Faults{
		"EINTR":          kqueueWaitFaults["EINTR"],
		"ETIMEDOUT":      kqueueWaitFaults["ETIMEDOUT"],
		"shuffled":       {Shuffle: true},
		"batches of one": {BatchOfOne: true},
		"all at once":    {WaitError: unix.EINTR, Shuffle: true, BatchOfOne: true},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			injectFaults(t, f)
			// Each pair passes a counter to and fro, writing only when told it can.
			const pairs, last = 8, 20
			finished := 0
			play := func(fd int) {
				var w *evloop.Watcher
				var ball [1]byte
				held := false
				w, err := l.Watch(fd, evloop.Readable|evloop.Writable, func(events evloop.Events) {
					if events&evloop.Readable != 0 {
						_, err := unix.Read(fd, ball[:])
						must(t, err)
						held = true
					}
					if held && events&evloop.Writable != 0 {
						held = false
						ball[0]++
						_, err := unix.Write(fd, ball[:])
						must(t, err)
						if ball[0] >= last {
							finished++
							must(t, w.Close())
						}
					}
				})
				must(t, err)
			}
			for range pairs {
				a, b := modelSockets(t)
				play(a)
				play(b)
			}
			run(t, l)
			if finished != 2*pairs {
				t.Errorf("%d ends finished, want %d", finished, 2*pairs)
			}
		})
	}
}

func TestKqueueInterruptedWaitKeepsTimersAndWakeUps(t *testing.T) {
	for name, f := range kqueueWaitFaults {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			injectFaults(t, f)
			l.AfterFunc(math.MaxInt64/2, func() { t.Error("a distant timer fired") }) // beyond what kevent accepts
			runInBackground(t, l)
			const delay = time.Millisecond
			fired := make(chan time.Duration, 1)
			for range 10 {
				start := time.Now()
				must(t, l.Post(func() { l.AfterFunc(delay, func() { fired <- time.Since(start) }) }))
				if took := await(t, fired); took < delay {
					t.Errorf("a timer of %v fired after %v", delay, took)
				}
			}
		})
	}
}

func TestKqueueInterruptedPollDoesNotAdvanceVirtualTime(t *testing.T) {
	for name, f := range kqueueWaitFaults {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{VirtualTime: true})
			injectFaults(t, f)
			fd, _ := modelSockets(t)
			var tr trace
			var w *evloop.Watcher
			w, err := l.Watch(fd, evloop.Readable, func(evloop.Events) {
				tr.add("readable")
				must(t, w.Close())
			})
			must(t, err)
			l.AfterFunc(time.Hour, tr.fn("timer"))
			run(t, l)
			tr.want(t, "readable", "timer")
		})
	}
}

func TestKqueueFiltersOfOneDescriptorShareACallback(t *testing.T) {
	l := newLoop(t, nil)
	injectFaults(t, kqmodel.Faults{Shuffle: true})
	const both = "Readable|Writable"
	var tr trace
	for range 4 {
		fd, _ := modelSockets(t)
		_, err := l.Watch(fd, evloop.Readable|evloop.Writable, func(e evloop.Events) { tr.add(e.String()) })
		must(t, err)
	}
	must(t, l.RunNoWait())
	tr.want(t, both, both, both, both)
}

func TestKqueueWaitFailureEndsRun(t *testing.T) {
	l := newLoop(t, nil)
	injectFaults(t, kqmodel.Faults{WaitError: unix.EINVAL})
	l.AfterFunc(patience, l.Stop)
	wantErr(t, l.Run(t.Context()), unix.EINVAL)
}

func TestKqueueWithoutMemoryNewFailsCleanly(t *testing.T) {
	checkLeaks(t)
	injectFaults(t, kqmodel.Faults{AddError: unix.ENOMEM})
	_, err := evloop.New(nil)
	wantErr(t, err, unix.ENOMEM)
}

func TestKqueueFailedWatchLeavesNoFilterBehind(t *testing.T) {
	l := newLoop(t, nil)
	refused, _ := modelSockets(t)
	other, _ := modelSockets(t)
	// A read filter left behind would take the batch's only place.
	injectFaults(t, kqmodel.Faults{AddError: unix.ENOMEM, AddFilter: kqmodel.EVFILT_WRITE, BatchOfOne: true})
	var tr trace
	_, err := l.Watch(refused, evloop.Readable|evloop.Writable, func(evloop.Events) { tr.add("refused") })
	wantErr(t, err, unix.ENOMEM)
	if l.Alive() {
		t.Error("a failed Watch keeps the loop alive")
	}
	_, err = l.Watch(other, evloop.Readable, func(evloop.Events) { tr.add("other") })
	must(t, err)
	must(t, l.RunNoWait())
	tr.want(t, "other")
}

func TestKqueueFailedSwapKeepsTheOldInterest(t *testing.T) {
	l := newLoop(t, nil)
	fd, _ := modelSockets(t)
	var tr trace
	w, err := l.Watch(fd, evloop.Readable, func(e evloop.Events) { tr.add(e.String()) })
	must(t, err)
	injectFaults(t, kqmodel.Faults{AddError: unix.ENOMEM}) // so a deleted filter cannot be put back
	wantErr(t, w.SetEvents(evloop.Writable), unix.ENOMEM)
	must(t, l.RunNoWait())
	tr.want(t, "Readable")
}

func TestKqueueRefusedPipeStillReportsItsHangUp(t *testing.T) {
	for kept, events := range []evloop.Events{evloop.Readable, evloop.Writable} {
		t.Run(events.String(), func(t *testing.T) {
			l := newLoop(t, nil)
			var ends [2]int
			must(t, unix.Pipe2(ends[:], unix.O_CLOEXEC))
			fd := ends[kept]
			defer kqmodel.Close(fd)
			must(t, kqmodel.Close(ends[1-kept]))

			stop := injectFaults(t, kqmodel.Faults{AddError: unix.EPIPE})
			var tr trace
			w, err := l.Watch(fd, events, func(e evloop.Events) { tr.add(e.String()) })
			must(t, err)
			stop()
			must(t, l.RunNoWait())
			must(t, l.RunNoWait())
			must(t, w.Close())

			// The number's next owner, which is never ready, inherits nothing.
			quiet, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			must(t, err)
			defer kqmodel.Close(quiet)
			must(t, unix.Dup3(quiet, fd, unix.O_CLOEXEC))
			_, err = l.Watch(fd, events, func(evloop.Events) { tr.add("next owner") })
			must(t, err)
			must(t, l.RunNoWait())
			tr.want(t, events.String(), events.String())
		})
	}
}
