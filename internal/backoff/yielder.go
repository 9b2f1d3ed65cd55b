package backoff

import (
	"runtime"
	"time"
)

const (
	turnsPerClockRead = 32
	yieldGapAlone     = 20 * time.Microsecond // at GOMAXPROCS=1
	yieldGap          = time.Millisecond      // otherwise a yield wakes a thread, which costs microseconds
)

// Yielder paces the yields of a goroutine that never sleeps. Without them, goroutines
// that have no other processor wait 10 ms or more for preemption.
type Yielder struct {
	turns uint8
	next  time.Time
}

// Turn is called for each turn of work that did not sleep, and now and then yields.
func (y *Yielder) Turn() {
	y.turns++
	if y.turns >= turnsPerClockRead {
		y.yieldIfDue()
	}
}

// Hurry makes the next turn look at the clock, since a goroutine has been given work.
func (y *Yielder) Hurry() { y.turns = turnsPerClockRead }

func (y *Yielder) yieldIfDue() {
	y.turns = 0
	if time.Until(y.next) > 0 {
		return
	}
	gap := yieldGap
	if runtime.GOMAXPROCS(0) == 1 {
		gap = yieldGapAlone
	}
	before := time.Now()
	runtime.Gosched()
	// The caller then runs for as long as the others did, or a CPU-bound goroutine
	// would reduce it to a few turns per time slice.
	after := time.Now()
	y.next = after.Add(max(gap, after.Sub(before)))
}
