//go:build linux

package kqmodel

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// inject turns f on for the rest of the test, in which it must strike hits times.
func (r *rig) inject(f Faults, hits int) {
	stop := Inject(f)
	r.Cleanup(func() {
		if got := stop(); got != hits {
			r.Errorf("%+v struck %d times, want %d", f, got, hits)
		}
	})
}

func TestWaitErrorComesAfterTheChanges(t *testing.T) {
	for _, errno := range []unix.Errno{unix.EINTR, unix.ETIMEDOUT} {
		t.Run(unix.ErrnoName(errno), func(t *testing.T) {
			r := newRig(t)
			r.inject(Faults{WaitError: errno}, 1)
			r.change(user(1, EV_ADD))
			if _, err := Kevent(r.kq, []Kevent_t{trigger(1, 0)}, make([]Kevent_t, 1), nil); !errors.Is(err, errno) {
				t.Fatalf("got %v, want %v", err, errno)
			}
			r.expect(user(1, 0))
		})
	}
}

func TestAddErrorSparesExistingKeysAndUserEvents(t *testing.T) {
	r := newRig(t)
	_, wr := r.pipe()
	r.change(writing(wr, EV_ADD))
	r.inject(Faults{AddError: unix.EPIPE}, 1)
	r.refuse(unix.EPIPE, trigger(1, EV_ADD), writing(wr, EV_ADD), reading(wr, EV_ADD))
	r.expect(writing(wr, 0), user(1, 0))
	r.panics("a second Inject", func() { Inject(Faults{}) })
}

func TestAddErrorForOneFilter(t *testing.T) {
	r := newRig(t)
	r.inject(Faults{AddError: unix.ENOMEM, AddFilter: EVFILT_USER}, 1)
	_, wr := r.pipe()
	r.refuse(unix.ENOMEM, writing(wr, EV_ADD), trigger(1, EV_ADD))
	r.expect(writing(wr, 0))
}

func TestShuffleKeepsEveryEvent(t *testing.T) {
	r := newRig(t)
	r.inject(Faults{Shuffle: true}, 1)
	var want []Kevent_t
	for id := range 10 {
		r.change(trigger(id, EV_ADD))
		want = append(want, user(id, 0))
	}
	got := r.take(16, noWait)
	byIdent := func(a, b Kevent_t) int { return cmp.Compare(a.Ident, b.Ident) }
	if slices.IsSortedFunc(got, byIdent) {
		t.Error("the batch is in its usual order")
	}
	slices.SortFunc(got, byIdent)
	r.same(got, want...)
}

func TestBatchOfOneKeepsTheRestQueued(t *testing.T) {
	r := newRig(t)
	r.inject(Faults{BatchOfOne: true}, 2)
	r.change(trigger(1, EV_ADD|EV_CLEAR), trigger(2, EV_ADD|EV_CLEAR))
	r.expect(user(1, 0))
	r.expect(user(2, 0))
}
