package evloop

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// An intake is a handle that lets new work in, and so closes when a shutdown begins.
type intake interface {
	resource
	closeIntake()
}

// A drainer is a handle that a shutdown may have to wait for.
type drainer interface {
	resource
	unfinished() bool
}

// shutdown is the state of a graceful shutdown.
type shutdown struct {
	notify   []func()
	grace    *Timer // nil unless one is in progress
	period   time.Duration
	watch    *Hook
	awaiting []drainer // as of the last search, so that a tick need not visit every handle
}

// OnShutdown adds a function to call when a shutdown begins, after the listeners have
// closed. It is the place to close idle connections and to tell the busy ones.
func (l *Loop) OnShutdown(fn func()) {
	l.checkOwner("OnShutdown")
	require(fn != nil, "OnShutdown", "callback")
	if l.shutdown.grace != nil {
		l.NextTick(fn)
	} else {
		l.shutdown.notify = append(l.shutdown.notify, fn)
	}
}

// Shutdown ends the run gracefully. Any goroutine may call it, and it does not wait.
//
// The loop closes its listeners and calls the OnShutdown functions. It then runs until
// its requests, tasks, connections and child processes have finished, its output has
// been delivered and no callback is ready to run, or for grace in real time. Timers,
// holds, other handles and whatever is unreferenced do not hold it up.
//
// Then it aborts every handle and cancels every request, and Run returns: nil, or an
// error that matches [os.ErrDeadlineExceeded] and lists the work that was cut off.
// Run does not wait for a job that is still running, or for a killed child; Close does.
//
// Calling it again can only shorten the grace period. The loop still needs Close.
func (l *Loop) Shutdown(grace time.Duration) {
	l.interruptWaits()
	l.postUrgent(func() { l.beginShutdown(grace) })
}

// Grace returns the grace period with which the shutdown in progress began, or else 0.
// An OnShutdown function that waits for clients can use it to stop in time.
func (l *Loop) Grace() time.Duration { return l.shutdown.period }

func (l *Loop) beginShutdown(grace time.Duration) {
	s := &l.shutdown
	if !l.isOpen() {
		return
	}
	if s.grace != nil {
		if l.clock.real().add(grace) < s.grace.when {
			s.grace.Reset(grace)
		}
		return
	}
	// The timer only ends the sleep; the hook looks at it before each poll.
	s.grace = l.newInternalTimer(realTimeTimer, func() {})
	s.grace.Reset(grace)
	s.period = max(grace, 0)
	s.watch = l.NewPrepare(l.checkShutdown)
	for _, r := range slices.Collect(l.resources()) {
		if in, ok := r.(intake); ok {
			in.closeIntake()
		}
	}
	for _, fn := range s.notify {
		l.NextTick(fn)
	}
	s.notify = nil
	l.drain()
}

func (l *Loop) checkShutdown() {
	s := &l.shutdown
	l.flush()
	if s.grace.active && l.draining() {
		return
	}
	if s.grace.active && l.closeConnections() {
		return
	}
	for _, stream := range l.allStreams() {
		stream.endLingering()
	}
	l.failRun(l.unfinishedWork())
	s.grace.Stop()
	s.watch.Stop()
	*s = shutdown{}
	l.abortAll()
	l.Stop() // the rest of this tick delivers the callbacks
}

// draining reports whether there is work that deserves the grace period.
func (l *Loop) draining() bool {
	if l.hasUnfinishedWork() {
		return true
	}
	s := &l.shutdown
	for len(s.awaiting) > 0 && !awaited(s.awaiting[0]) {
		s.awaiting = s.awaiting[1:]
	}
	if len(s.awaiting) == 0 {
		s.awaiting = l.drainers()
	}
	return len(s.awaiting) > 0
}

// closeConnections closes the connections that were not worth waiting for, and reports
// whether there were any.
func (l *Loop) closeConnections() (closed bool) {
	for _, s := range l.allStreams() {
		if s.closeForShutdown() {
			closed = true
		}
	}
	return closed
}

func awaited(d drainer) bool { return !d.base().closed && !d.base().unref && d.unfinished() }

func (l *Loop) drainers() (found []drainer) {
	for r := range l.resources() {
		if d, ok := r.(drainer); ok && awaited(d) {
			found = append(found, d)
		}
	}
	return found
}

// unfinishedWork describes what a shutdown is about to cut off, or returns nil.
func (l *Loop) unfinishedWork() error {
	counts := make(map[site]int)
	for _, d := range l.drainers() {
		counts[d.site()]++
	}
	for _, at := range l.workSites() {
		counts[at]++
	}
	if len(counts) == 0 {
		return nil
	}
	var lines []string
	for at, n := range counts {
		line := fmt.Sprint(n, " ", at.kind)
		if fn := funcAt(at.pc); fn.Name != "" {
			line += " (" + fn.Name + ")"
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return fmt.Errorf("evloop: shutdown aborted %s: %w", strings.Join(lines, ", "), os.ErrDeadlineExceeded)
}
