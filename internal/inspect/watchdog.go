package inspect

import (
	"sync"
	"time"
)

// Watchdog reports each call that overruns a threshold, once, while it is still running.
// Calls come one at a time, and each has a label of type T.
//
// It keeps one runtime timer, which calls set if it is not set and never stop. So a
// busy caller is checked once per threshold, and an idle one not at all.
type Watchdog[T any] struct {
	threshold time.Duration
	onOverrun func(label T, elapsed time.Duration, stack string)
	origin    time.Time

	mu      sync.Mutex
	current call[T]
	running bool // current has not returned, and has not been reported
	timer   *time.Timer
	armed   bool           // the timer is set, or check is at work
	checks  sync.WaitGroup // counts armed
}

type call[T any] struct {
	serial    uint64
	label     T
	began     time.Duration
	goroutine Goroutine
}

// NewWatchdog returns a watchdog that calls onOverrun on a goroutine of its own, one
// report at a time. The stack is empty if the call returned while it was being taken.
func NewWatchdog[T any](threshold time.Duration, onOverrun func(label T, elapsed time.Duration, stack string)) *Watchdog[T] {
	return &Watchdog[T]{threshold: threshold, onOverrun: onOverrun, origin: time.Now()}
}

// Enter notes that a call begins on g.
func (w *Watchdog[T]) Enter(label T, g Goroutine) {
	now := time.Since(w.origin)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = call[T]{w.current.serial + 1, label, now, g}
	w.running = true
	if w.armed {
		return
	}
	w.armed = true
	w.checks.Add(1)
	if w.timer == nil {
		w.timer = time.AfterFunc(w.threshold, w.check)
	} else {
		w.timer.Reset(w.threshold)
	}
}

// MoveTo notes that the call in progress goes on in g.
func (w *Watchdog[T]) MoveTo(g Goroutine) {
	w.mu.Lock()
	w.current.goroutine = g
	w.mu.Unlock()
}

// Leave notes that the call has ended.
func (w *Watchdog[T]) Leave() {
	w.mu.Lock()
	w.current.serial++
	w.running = false
	w.mu.Unlock()
}

// Close comes after the last call, and waits for a report in progress.
func (w *Watchdog[T]) Close() {
	w.mu.Lock()
	stopped := w.armed && w.timer.Stop()
	w.mu.Unlock()
	if stopped {
		w.checks.Done()
	}
	w.checks.Wait()
}

// check is the timer's function.
func (w *Watchdog[T]) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.running {
		c := w.current
		elapsed := time.Since(w.origin) - c.began
		if elapsed < w.threshold {
			w.timer.Reset(w.threshold - elapsed)
			return
		}
		w.running = false
		w.report(c, elapsed)
	}
	w.armed = false
	w.checks.Done()
}

// report is called with the lock, and lets go of it while it works.
func (w *Watchdog[T]) report(c call[T], elapsed time.Duration) {
	w.mu.Unlock()
	defer w.mu.Lock()
	stack := c.goroutine.Stack()
	w.mu.Lock()
	if w.current.serial != c.serial {
		stack = "" // it may show some other call
	}
	w.mu.Unlock()
	w.onOverrun(c.label, elapsed, stack)
}
