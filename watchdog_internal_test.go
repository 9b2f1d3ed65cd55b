package evloop

import (
	"testing"
	"time"
)

func TestWatchdogStopsItsTimerOnceCallbacksCease(t *testing.T) {
	l, err := New(&Options{Watchdog: &Watchdog{Threshold: time.Millisecond, OnStall: func(Stall) {}}})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	release, w := l.Hold(), l.observer.watchdog
	l.Immediate(func() {
		go func() {
			defer release()
			w.checks.Wait()
			if w.timer.Stop() {
				t.Error("the timer is set while the loop sleeps")
			}
		}()
	})
	if err := l.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
}
