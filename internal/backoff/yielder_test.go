package backoff

import (
	"runtime"
	"sync/atomic"
	"testing"
)

func TestYielderLetsAnotherGoroutineRunBeforePreemptionWould(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	// One yield in 61 comes straight back, when the scheduler looks at its global queue first.
	for range 5 {
		var y Yielder
		var ran atomic.Bool
		go ran.Store(true)
		y.Hurry()
		y.Turn()
		if ran.Load() {
			return
		}
	}
	t.Error("the other goroutine never ran")
}
