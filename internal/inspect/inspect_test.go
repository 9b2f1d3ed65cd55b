package inspect

import (
	"iter"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type server struct{}

//go:noinline
func (*server) handle() {}

func TestMethodValueIsNamedAfterItsMethodAndHasASourceLine(t *testing.T) {
	got := FuncAt(reflect.ValueOf(new(server).handle).Pointer())
	if !strings.HasSuffix(got.Name, ".(*server).handle") || !strings.HasSuffix(got.File, "inspect_test.go") || got.Line == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestLockedToThread(t *testing.T) {
	before := LockedToThread()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if after := LockedToThread(); before || !after {
		t.Errorf("got %v before locking and %v after", before, after)
	}
}

func TestWatchdogReportsAnOverrunAndStopsItsTimerOnceCallsCease(t *testing.T) {
	reports := make(chan string)
	w := NewWatchdog(time.Millisecond, func(label string, _ time.Duration, stack string) { reports <- label + stack })
	defer w.Close()
	w.Enter("slow ", CurrentGoroutine())
	if got := <-reports; !strings.HasPrefix(got, "slow goroutine") || !strings.Contains(got, t.Name()) {
		t.Errorf("got %q", got)
	}
	w.Leave()
	w.checks.Wait()
	if w.timer.Stop() {
		t.Error("the timer is set while there is no call")
	}
}

func TestHeartbeatReportsOnlyABusyOwnerThatMissesItsBeatsAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Heartbeat
		var busy atomic.Bool
		var looks, reports atomic.Int64
		h.Init(5*time.Second, func() bool { looks.Add(1); return busy.Load() }, func() { reports.Add(1) })
		defer h.Close()
		work := func(d time.Duration, wantReports int64) {
			t.Helper()
			h.Beat()
			time.Sleep(d)
			if got := reports.Swap(0); got != wantReports {
				t.Errorf("%d reports in %v, want %d", got, d, wantReports)
			}
		}
		h.Want(true)
		work(time.Hour, 0)
		if n := looks.Load(); n != 1 {
			t.Errorf("it looked %d times at an owner at rest", n)
		}
		busy.Store(true)
		for range 3 {
			work(4900*time.Millisecond, 0)
		}
		work(5600*time.Millisecond, 1)
		work(time.Hour, 1)
		h.Want(false)
		work(time.Hour, 0)
		h.Want(true)
		work(time.Hour, 1)
	})
}

func TestTaggedStacksAreFoundByTheirTag(t *testing.T) {
	Tagged(0x1234, func() {
		if got := TaggedStacks(0x1234); len(got) != 1 || !strings.Contains(got[0], t.Name()) {
			t.Errorf("got %q", got)
		}
		if got := TaggedStacks(0x123); len(got) != 0 {
			t.Errorf("another tag gave %q", got)
		}
	})
}

func TestOnlyACoroutineWithoutATagIsUntagged(t *testing.T) {
	next, stop := iter.Pull(func(yield func(bool) bool) {
		yield(InUntaggedCoroutine())
		Tagged(1, func() { yield(InUntaggedCoroutine()) })
	})
	defer stop()
	plain, _ := next()
	tagged, _ := next()
	if outside := InUntaggedCoroutine(); !plain || tagged || outside {
		t.Errorf("got %v in a coroutine, %v with a tag, and %v outside", plain, tagged, outside)
	}
}

func TestMostAlikeRanksBySharedFunctionsAndDropsRepeats(t *testing.T) {
	reader, sameReader, writer := "read(0x1)\nserve()", "read(0x2)\nserve()", "write()\nlog.(*Logger).output(0x3)\nserve()"
	got := MostAlike([]string{reader, sameReader, writer}, "lock()\nlog.(*Logger).output(0x4)", 3)
	if !slices.Equal(got, []string{writer, reader}) {
		t.Errorf("got %q", got)
	}
}
