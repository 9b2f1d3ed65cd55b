package work

import (
	"sync"
	"time"
)

// Stride is a prime: stepping by it visits timers, or durations, in a scattered order.
const Stride = 7919

// Durations returns a source of timer durations: as many different ones as the parameter
// "durations" says, spread evenly over 100 ms.
func Durations() func() time.Duration {
	count := Int("durations")
	step, stride, i := 100*time.Millisecond/time.Duration(count), Stride%count, 0
	return func() time.Duration {
		if i += stride; i >= count {
			i -= count
		}
		return time.Duration(i+1) * step
	}
}

// A Timer is what the standard library's and evloop's have in common.
type Timer interface {
	Reset(time.Duration) bool
	Stop() bool
}

// PushBack measures resetting one of many distant timers, as a server does with idle timeouts.
func PushBack[T Timer](afterFunc func(time.Duration, func()) T) {
	timers := make([]T, Int("timers"))
	for i := range timers {
		timers[i] = afterFunc(time.Hour, func() {})
	}
	stride, i := Stride%len(timers), 0
	Measure(func(n int) {
		pending := 0
		for range n {
			if i += stride; i >= len(timers) {
				i -= len(timers)
			}
			if timers[i].Reset(time.Hour) {
				pending++
			}
		}
		Expect("timers pending when reset", pending, n)
	}).Report()
}

// A Counter has a cache line to itself, so that counting on one core does not slow another.
type Counter struct {
	_ [64]byte
	N int
	_ [64]byte
}

// Share divides n operations among as many goroutines as the parameter "senders" says, and waits for them.
func Share(n int, send func(count int)) {
	senders := Int("senders")
	var wg sync.WaitGroup
	for i := range senders {
		wg.Go(func() { send((n + i) / senders) })
	}
	wg.Wait()
}

// UseStack fills 8 KiB of stack, in frames of the size that a handler's calls have, and returns 1.
func UseStack() int { return descend(8) }

//go:noinline
func descend(frames int) int {
	var frame [1024]byte
	frame[frames] = 1
	if frames == 1 {
		return int(frame[frames])
	}
	return descend(frames-1) * int(frame[frames])
}
