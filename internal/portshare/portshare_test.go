package portshare

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// rig is a port of numbered connections, with two workers.
type rig struct {
	*Port[int]
	a, b              *Worker[int]
	pushed            int
	resumed, notified atomic.Int32 // notified counts for a
}

// withRig runs test on a fake clock, so that a slow machine stalls no worker.
func withRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := new(rig)
		r.Port = New[int](func() { r.resumed.Add(1) })
		r.a, r.b = r.Join(func() { r.notified.Add(1) }), r.Join(func() {})
		r.resumed.Store(0) // a port without workers was full
		defer r.Close()
		test(t, r)
	})
}

func (r *rig) push(n int) {
	for range n {
		r.Push(r.pushed)
		r.pushed++
	}
}

func takeAll(w *Worker[int]) (taken []int) {
	for conn, ok := w.Take(); ok; conn, ok = w.Take() {
		taken = append(taken, conn)
	}
	w.EndTurn()
	return taken
}

func want(t *testing.T, got []int, conns ...int) {
	t.Helper()
	if !slices.Equal(got, conns) {
		t.Errorf("got connections %v, want %v", got, conns)
	}
}

func TestConnectionsGoRoundRobin(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.push(5)
		want(t, takeAll(r.a), 0, 2, 4)
		want(t, takeAll(r.b), 1, 3)
		if n := r.notified.Load(); n != 1 {
			t.Errorf("a worker was notified %d times of one burst", n)
		}
	})
}

func TestAWorkerThatLeavesSomeIsNotifiedAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.push(3)
		r.a.Take()
		r.a.EndTurn()
		if n := r.notified.Load(); n != 2 {
			t.Errorf("it was notified %d times", n)
		}
	})
}

func TestOnlyAStalledWorkerLosesItsConnections(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.push(6)
		time.Sleep(2*checkInterval - time.Millisecond)
		r.b.Take()
		time.Sleep(2 * time.Millisecond)
		r.push(1)
		want(t, takeAll(r.b), 3, 5, 0, 2, 4, 6)
		want(t, takeAll(r.a))
		r.push(2)
		want(t, takeAll(r.a), 7)
	})
}

func TestThePortIsFullWhileNoWorkerHasRoom(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.b.SetOpen(false)
		r.push(maxQueued - 1)
		if r.Full() {
			t.Error("full while a worker has room")
		}
		r.push(1)
		if !r.Full() || r.resumed.Load() != 0 {
			t.Error("not full, though no worker has room")
		}
		r.push(1)
		r.b.SetOpen(true)
		if r.Full() || r.resumed.Load() != 1 {
			t.Error("the acceptor was not resumed")
		}
		want(t, takeAll(r.b), maxQueued)
	})
}

func TestNoConnectionIsLostWhenWorkersGo(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.push(4)
		r.a.SetOpen(false)
		want(t, takeAll(r.a))
		r.b.Leave()
		r.a.Leave()
		want(t, r.Close(), 1, 3, 0, 2)
	})
}

func TestAWorkerThatDrainsKeepsItsConnections(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.push(4)
		want(t, r.a.Drain(false), 0, 2)
		r.b.SetOpen(false)
		r.push(1)
		want(t, r.b.Drain(true), 1, 3, 4)
		want(t, r.Close())
	})
}
