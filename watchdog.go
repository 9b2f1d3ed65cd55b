package evloop

import (
	"bytes"
	"cmp"
	"runtime"
	"sync"
	"time"
)

const (
	defaultStallThreshold = 100 * time.Millisecond
	maxStackDump          = 64 << 20
)

// Watchdog reports each callback, or turn of a [Task], that overruns a threshold, once, while it is still
// running. Taking its stack stops the world, for longer the more goroutines there are.
type Watchdog struct {
	// Threshold is how long one callback may run, in real time. The default is 100 ms.
	Threshold time.Duration
	// OnStall receives the reports, one at a time, on a goroutine that is not the
	// loop's. [Loop.Close] waits for it. By default they go to [Options.Logger].
	OnStall func(Stall)
}

// Stall is a [Watchdog]'s report.
type Stall struct {
	Phase   Phase         `json:"phase"`
	Func    Func          `json:"func"`
	Elapsed time.Duration `json:"elapsedNs"` // so far
	// Stack shows where the callback is. It is empty if the callback returned while
	// the stack was being taken, or the stacks of all goroutines exceed 64 MiB.
	Stack string `json:"stack"`
}

// watchdog keeps one runtime timer, which callbacks set if it is not set and never
// stop. So a busy loop is checked once per threshold, and an idle one not at all.
type watchdog struct {
	Watchdog
	loop      *Loop
	goroutine string // the heading of the stack of this run's goroutine; the loop's own field

	mu      sync.Mutex
	current watched
	running bool // current has not returned, and has not been reported
	timer   *time.Timer
	armed   bool           // the timer is set, or check is at work
	checks  sync.WaitGroup // counts armed
}

// watched is one call of a callback.
type watched struct {
	serial    uint64
	phase     Phase
	pc        uintptr
	began     instant
	goroutine string
}

func newWatchdog(l *Loop, opts Watchdog) *watchdog {
	w := &watchdog{Watchdog: opts, loop: l}
	w.Threshold = cmp.Or(w.Threshold, defaultStallThreshold)
	if w.OnStall == nil {
		w.OnStall = w.log
	}
	return w
}

// validate accepts a nil Watchdog.
func (w *Watchdog) validate() error {
	if w == nil {
		return nil
	}
	threshold := w.Threshold
	return defaultLimit("Watchdog.Threshold", &threshold, 0)
}

func (w *watchdog) log(s Stall) {
	w.loop.logger().Warn("evloop: a callback is blocking the loop",
		"phase", s.Phase.String(), "func", s.Func.String(), "elapsed", s.Elapsed, "stack", s.Stack)
}

func (w *watchdog) enter(phase Phase, pc uintptr) {
	if w.goroutine == "" {
		w.goroutine = stackHeading()
	}
	now := w.loop.clock.real()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = watched{w.current.serial + 1, phase, pc, now, w.goroutine}
	w.running = true
	if w.armed {
		return
	}
	w.armed = true
	w.checks.Add(1)
	if w.timer == nil {
		w.timer = time.AfterFunc(w.Threshold, w.check)
	} else {
		w.timer.Reset(w.Threshold)
	}
}

func (w *watchdog) moveHere(heading *string) {
	if *heading == "" {
		*heading = stackHeading()
	}
	w.mu.Lock()
	w.current.goroutine = *heading
	w.mu.Unlock()
}

func (w *watchdog) leave() {
	w.mu.Lock()
	w.current.serial++
	w.running = false
	w.mu.Unlock()
}

// check is the timer's function.
func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.running {
		call := w.current
		elapsed := time.Duration(w.loop.clock.real() - call.began)
		if elapsed < w.Threshold {
			w.timer.Reset(w.Threshold - elapsed)
			return
		}
		w.running = false
		w.report(call, elapsed)
	}
	w.armed = false
	w.checks.Done()
}

// report is called with the lock, and lets go of it while it works.
func (w *watchdog) report(call watched, elapsed time.Duration) {
	w.mu.Unlock()
	defer w.mu.Lock()
	stack := stackOf(call.goroutine)
	w.mu.Lock()
	if w.current.serial != call.serial {
		stack = "" // it may show some other callback
	}
	w.mu.Unlock()
	w.OnStall(Stall{call.phase, funcAt(call.pc), elapsed, stack})
}

// close is called after the last callback, so nothing sets the timer again.
func (w *watchdog) close() {
	w.mu.Lock()
	if w.armed && w.timer.Stop() {
		w.checks.Done()
	}
	w.mu.Unlock()
	w.checks.Wait()
}

// stackHeading returns how the caller's stack begins in a dump, as in "goroutine 7 ".
func stackHeading() string {
	const prefix = "goroutine "
	var buf [64]byte
	id, _, _ := bytes.Cut(buf[len(prefix):runtime.Stack(buf[:], false)], []byte(" "))
	return prefix + string(id) + " "
}

// stackOf returns the stack of another goroutine. The runtime gives all or none.
func stackOf(heading string) string {
	for size := 64 << 10; size <= maxStackDump; size *= 4 {
		dump := make([]byte, size)
		n := runtime.Stack(dump, true)
		_, rest, found := bytes.Cut(dump[:n], []byte("\n\n"+heading))
		stack, _, whole := bytes.Cut(rest, []byte("\n\n"))
		if found && (whole || n < size) {
			return heading + string(bytes.TrimSpace(stack))
		}
		if n < size {
			break
		}
	}
	return ""
}
