package inspect

import (
	"reflect"
	"runtime"
	"strings"
	"testing"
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
