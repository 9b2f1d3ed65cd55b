//go:build linux

package kqmodel

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const closedFD = math.MaxInt32 - 1

func TestOneEntryPerIdentAndFilter(t *testing.T) {
	r := newRig(t)
	a, b := r.unixPair()
	r.write(b, "x")
	r.change(reading(a, EV_ADD), reading(a, EV_ADD), writing(a, EV_ADD), trigger(a, EV_ADD))
	r.expect(reading(a, 0), writing(a, 0), user(a, 0))
	r.change(writing(a, EV_DELETE))
	r.expect(reading(a, 0), user(a, 0))
	r.close(a)
	r.expect(user(a, 0))
}

func TestBadTimeoutAppliesNothing(t *testing.T) {
	r := newRig(t)
	tooLong := unix.Timespec{Sec: math.MaxInt32}
	tooLong.Sec++ // negative where Sec has 32 bits
	for _, ts := range []unix.Timespec{{Sec: -1}, {Nsec: -1}, {Nsec: 1e9 + 1}, tooLong} {
		if _, err := r.call(1, &ts, trigger(1, EV_ADD)); !errors.Is(err, unix.EINVAL) {
			t.Errorf("timeout %+v: got %v, want EINVAL", ts, err)
		}
	}
	r.expectNothing()
	r.same(r.take(1, &unix.Timespec{Sec: math.MaxInt32, Nsec: 1e9}, trigger(1, EV_ADD)), user(1, 0))
}

func TestChangesApplyInOrderAndMayShareTheEventList(t *testing.T) {
	r := newRig(t)
	list := []Kevent_t{trigger(1, EV_ADD), user(1, EV_DELETE), trigger(2, EV_ADD)}
	n, err := Kevent(r.kq, list, list, noWait)
	r.ok(err)
	r.same(list[:n], user(2, 0))

	list = []Kevent_t{user(3, EV_ADD), user(4, EV_DELETE), user(3, EV_DELETE|EV_RECEIPT)}
	n, err = Kevent(r.kq, list, list, noWait)
	r.ok(err)
	r.same(list[:n], user(4, EV_ERROR), user(3, EV_ERROR))
}

func TestChangeErrors(t *testing.T) {
	r := newRig(t)
	rd, _ := r.pipe()
	r.refuse(unix.ENOENT, reading(rd, EV_DELETE))
	r.refuse(unix.ENOENT, reading(rd, EV_ENABLE))
	r.refuse(unix.ENOENT, reading(closedFD, EV_DELETE))
	r.refuse(unix.ENOENT, trigger(1, 0))
	r.refuse(unix.EBADF, reading(closedFD, EV_ADD))
	r.refuse(unix.EBADF, Kevent_t{Ident: 1<<32 | uint64(rd), Filter: EVFILT_READ, Flags: EV_ADD})
	r.refuse(unix.EINVAL, Kevent_t{Filter: 0, Flags: EV_ADD})
	r.refuse(unix.EINVAL, Kevent_t{Filter: -18, Flags: EV_ADD})
	r.refuse(unix.EINVAL, writing(r.kq, EV_ADD))
	for _, path := range []string{t.TempDir(), "/dev/null", "/dev/tty"} {
		fd, err := unix.Open(path, unix.O_RDONLY, 0)
		if err != nil && path == "/dev/tty" {
			continue // no controlling terminal
		}
		r.refuse(unix.EINVAL, reading(r.own(fd, err), EV_ADD))
		r.refuse(unix.EINVAL, writing(fd, EV_ADD))
	}
	if _, err := Kevent(rd, nil, nil, nil); !errors.Is(err, unix.EBADF) {
		t.Errorf("Kevent on a pipe: got %v, want EBADF", err)
	}
}

func TestPanicsOnWhatIsNotModelled(t *testing.T) {
	r := newRig(t)
	rd, _ := r.pipe()
	for what, c := range map[string]Kevent_t{
		"EVFILT_TIMER":      {Filter: -7, Flags: EV_ADD},
		"EV_UDATA_SPECIFIC": user(1, EV_ADD|0x100),
		"NOTE_FFOR":         {Filter: EVFILT_USER, Flags: EV_ADD, Fflags: 0x80000000},
		"NOTE_LOWAT":        {Ident: uint64(rd), Filter: EVFILT_READ, Flags: EV_ADD, Fflags: 1},
		"a nested queue":    reading(r.own(Kqueue()), EV_ADD),
	} {
		r.panics(what, func() { r.change(c) })
	}
	r.ok(unix.SetNonblock(r.kq, true))
	r.panics("a non-blocking queue", func() { r.take(1, patient) })
}

func TestEchoesComeAloneAndAtOnce(t *testing.T) {
	r := newRig(t)
	got := r.take(8, nil, user(1, EV_DELETE), trigger(2, EV_ADD|EV_RECEIPT), trigger(3, EV_ADD))
	want := []Kevent_t{user(1, EV_DELETE|EV_ERROR), trigger(2, EV_ADD|EV_RECEIPT|EV_ERROR)}
	want[0].Data = int64(unix.ENOENT)
	if !slices.Equal(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
	r.expect(user(2, 0), user(3, 0))
}

func TestWithoutRoomAFailureDropsLaterChanges(t *testing.T) {
	r := newRig(t)
	_, err := r.call(1, nil,
		trigger(1, EV_ADD|EV_RECEIPT), // takes the one slot
		trigger(2, EV_ADD|EV_RECEIPT), // applied, with no receipt
		user(9, EV_DELETE),
		trigger(3, EV_ADD))
	if !errors.Is(err, unix.ENOENT) {
		t.Fatalf("got %v, want ENOENT", err)
	}
	r.expect(user(1, 0), user(2, 0))
}

func TestTimeoutIsNeverEarly(t *testing.T) {
	r := newRig(t)
	for _, d := range []time.Duration{50 * time.Microsecond, 1500 * time.Microsecond} {
		ts, start := unix.NsecToTimespec(int64(d)), time.Now()
		r.same(r.take(1, &ts))
		if took := time.Since(start); took < d {
			t.Errorf("a wait of %v ended after %v", d, took)
		}
	}
}

func TestSleeperIsWoken(t *testing.T) {
	r := newRig(t)
	rd, wr := r.pipe()
	r.change(user(1, EV_ADD|EV_CLEAR), reading(rd, EV_ADD|EV_ONESHOT))
	wakes := func(want Kevent_t, cause func()) {
		t.Helper()
		result := r.sleeper()
		cause()
		got, err := result()
		r.ok(err)
		r.same(got, want)
	}
	wakes(user(1, 0), func() { r.change(trigger(1, 0)) })
	wakes(reading(rd, 0), func() { r.write(wr, "x") })
	wakes(writing(wr, 0), func() { r.change(writing(wr, EV_ADD)) })
}

func TestDeleteAndDisableOverride(t *testing.T) {
	r := newRig(t)
	r.change(trigger(1, EV_ADD), user(1, EV_ADD|EV_DELETE))
	r.refuse(unix.ENOENT, user(1, EV_ADD|EV_DELETE))
	r.change(trigger(2, EV_ADD), user(2, EV_ENABLE|EV_DISABLE), user(2, EV_ADD))
	r.expectNothing()
	r.change(user(2, EV_ENABLE))
	r.expect(user(2, 0))
}

func TestAddingAgainRetestsButKeepsTheMode(t *testing.T) {
	r := newRig(t)
	_, wr := r.pipe()
	r.change(writing(wr, EV_ADD|EV_CLEAR))
	r.expect(writing(wr, 0))
	again := writing(wr, EV_ADD|EV_ONESHOT)
	again.Udata = new(byte)
	r.change(again)
	if ev := r.expect(writing(wr, 0)); ev.Udata != again.Udata || ev.Flags != EV_ADD|EV_CLEAR {
		t.Errorf("got %+v, want the new Udata and the old flags", ev)
	}
	r.expectNothing()
	r.change(writing(wr, EV_DELETE))
}

func TestLevelKeysTakeTurns(t *testing.T) {
	r := newRig(t)
	r.change(trigger(1, EV_ADD), trigger(2, EV_ADD), trigger(3, EV_ADD))
	r.same(r.take(2, noWait), user(1, 0), user(2, 0))
	r.same(r.take(2, noWait), user(3, 0), user(1, 0))
	r.expect(user(2, 0), user(3, 0), user(1, 0))
}

func TestConditionIsTestedAgainAtDelivery(t *testing.T) {
	r := newRig(t)
	rd, wr := r.pipe()
	r.write(wr, "x")
	r.change(reading(rd, EV_ADD))
	r.drain(rd)
	r.expectNothing()
	r.write(wr, "x")
	r.expect(reading(rd, 0))
}

func TestClearWaitsForActivityInItsOwnDirection(t *testing.T) {
	r := newRig(t)
	a, b := r.unixPair()
	r.change(reading(a, EV_ADD|EV_CLEAR), writing(a, EV_ADD|EV_CLEAR))
	r.expect(writing(a, 0))
	for range 2 {
		r.write(b, "x")
		r.expect(reading(a, 0))
		r.expectNothing()
	}
	r.write(a, "x")
	r.drain(b)
	r.expect(writing(a, 0))
}

func TestOneshotDeletesAndDispatchDisables(t *testing.T) {
	r := newRig(t)
	r.change(trigger(1, EV_ADD|EV_ONESHOT), trigger(2, EV_ADD|EV_DISPATCH))
	r.expect(user(1, 0), user(2, 0))
	r.change(trigger(2, 0))
	r.expectNothing()
	r.refuse(unix.ENOENT, user(1, EV_ENABLE))
	r.change(user(2, EV_ENABLE))
	r.expect(user(2, 0))
}

func TestTriggersMergeAndPersist(t *testing.T) {
	r := newRig(t)
	r.change(user(1, EV_ADD|EV_CLEAR))
	r.expectNothing()
	r.change(trigger(1, 0), trigger(1, 0), user(1, 0))
	r.expect(user(1, 0))
	r.change(user(1, 0))
	r.expectNothing()
}

func TestClosingADescriptorDropsItsKeysInEveryQueue(t *testing.T) {
	for name, closeFD := range map[string]func(int) error{"model": Close, "plain": unix.Close} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			rigs := []*rig{r, {T: t, kq: r.own(Kqueue())}}
			fd, oldPeer := r.unixPair()
			next, nextPeer := r.unixPair()
			r.own(unix.Dup(fd))
			r.write(oldPeer, "x")
			r.write(nextPeer, "x")
			for _, r := range rigs {
				r.change(reading(fd, EV_ADD), writing(fd, EV_ADD))
			}
			r.ok(closeFD(fd))
			r.expectNothing() // the other queue first looks once the number is in use again

			r.ok(unix.Dup3(next, fd, 0))
			for _, r := range rigs {
				r.refuse(unix.ENOENT, writing(fd, EV_DELETE))
				r.expectNothing()
				r.change(reading(fd, EV_ADD|EV_CLEAR))
				r.expect(reading(fd, 0))
				r.write(oldPeer, "x")
				r.expectNothing()
			}
		})
	}
}

func TestTheSameFileBackAtItsNumberStartsClean(t *testing.T) {
	r := newRig(t)
	_, wr := r.pipe()
	dup := r.own(unix.Dup(wr))
	r.change(writing(wr, EV_ADD))
	r.ok(Close(wr))
	r.ok(unix.Dup3(dup, wr, 0))
	r.expectNothing()

	r.change(writing(wr, EV_ADD))
	r.ok(unix.Close(wr))
	r.expectNothing()
	r.ok(unix.Dup3(dup, wr, 0))
	r.change(writing(wr, EV_ADD))
	r.expect(writing(wr, 0))
}

func TestClosingTheQueueFailsItsSleepers(t *testing.T) {
	r := newRig(t)
	first, second := r.sleeper(), r.sleeper()
	r.close(r.kq)
	for _, result := range []func() ([]Kevent_t, error){first, second} {
		if _, err := result(); !errors.Is(err, unix.EBADF) {
			t.Errorf("got %v, want EBADF", err)
		}
	}
	r.refuse(unix.EBADF, user(1, EV_ADD))
}

func TestOnlyReadyDescriptorsAreLookedAt(t *testing.T) {
	r := newRig(t)
	var limit unix.Rlimit
	r.ok(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	fds := make([]int, min(5000, limit.Cur/2))
	for i := range fds {
		fds[i] = r.own(unix.Eventfd(0, unix.EFD_NONBLOCK))
		r.change(reading(fds[i], EV_ADD))
	}
	const count = "\x01\x00\x00\x00\x00\x00\x00\x01"
	for _, fd := range fds {
		r.write(fd, count)
	}
	if got := r.take(len(fds)+1, noWait); len(got) != len(fds) {
		t.Fatalf("got %d events, want %d", len(got), len(fds))
	}
	for _, fd := range fds[1:] {
		r.drain(fd)
	}
	r.expect(reading(fds[0], 0))
	if n := r.queue().ready.len; n != 1 {
		t.Errorf("the next call would test %d keys, want 1", n)
	}
}

func TestWaitingAllocatesNothing(t *testing.T) {
	r := newRig(t)
	a, b := r.tcpPair()
	r.write(b, "x")
	r.change(reading(a, EV_ADD), writing(a, EV_ADD), user(1, EV_ADD|EV_CLEAR))
	idle := r.own(Kqueue())
	changes, events := []Kevent_t{trigger(1, 0)}, make([]Kevent_t, 4)
	if n := testing.AllocsPerRun(20, func() {
		_, err := Kevent(r.kq, changes, events, noWait)
		r.ok(err)
		_, _ = Kevent(idle, nil, events, &unix.Timespec{Nsec: 50_000})
	}); n != 0 {
		t.Errorf("%v allocations a call", n)
	}
}
