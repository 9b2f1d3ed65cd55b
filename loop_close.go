package evloop

import (
	"errors"
	"math"
	"slices"

	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/meter"
)

type stage uint8

const (
	stageOpen stage = iota
	stageClosing
	stageClosed
)

func (l *Loop) isOpen() bool    { return l.stage == stageOpen }
func (l *Loop) isClosing() bool { return l.stage == stageClosing }
func (l *Loop) isClosed() bool  { return l.stage == stageClosed }

// teardown is the state of a Close in progress.
type teardown struct {
	allowance int   // how much more new work callbacks may start
	dropped   error // the first loss of written bytes
	panicked  error // the first panic that no OnPanic took
}

// Callbacks that start work during Close are answered up to this allowance, which
// any finite clean-up stays within and which ends an endless one quickly.
const (
	closeAllowance        = 1 << 16
	closeAllowancePerItem = 16
)

var errEndlessClose = errors.New("evloop: callbacks kept starting work during Close; the last of it was dropped")

// Close releases the loop, which must not be running. It refuses new posts and runs
// the accepted ones, aborts open handles, cancels requests, waits for the jobs that
// are already running, and delivers every completion owed. Requests started
// meanwhile fail with [ErrClosed].
//
// It returns an error if it dropped bytes written to a stream or file, if a callback
// panicked with no OnPanic to take it, or if it had to cut off callbacks that kept starting work.
//
// Afterwards calls that can return ErrClosed do, the methods of [Handle] are
// harmless, and starting a request panics.
func (l *Loop) Close() error {
	if l.driver != nil {
		return errSimulated("closing a host's loop")
	}
	return l.close()
}

func (l *Loop) close() error {
	claimed := l.owner.CompareAndSwap(0, goid.Current())
	if !claimed {
		return ErrRunning
	}
	defer l.owner.Store(0)
	if l.isClosed() {
		return ErrClosed
	}
	l.stage = stageClosing
	l.runs++
	l.callbacks.guarded = true
	l.pending.Close()
	l.teardown.allowance = closeAllowance + closeAllowancePerItem*l.outstanding()

	l.tagged(l.runToEnd)

	l.stage = stageClosed
	l.pending.SetActivity(meter.Stopped, l.publish())
	if l.observer != nil {
		l.observer.close()
	}
	l.heartbeat.Close()
	l.closeFeatures()
	err := errors.Join(l.teardown.dropped, l.teardown.panicked)
	if l.driver == nil {
		err = errors.Join(err, l.poller.close())
	}
	if l.teardown.allowance < 0 {
		err = errors.Join(err, errEndlessClose)
	}
	return err
}

// runToEnd is the part of Close that runs callbacks.
func (l *Loop) runToEnd() {
	l.drain()
	l.runPending(math.MaxInt)
	l.runPending(math.MaxInt) // the first may only have finished a pass that was cut short
	l.flush()
	l.abortAll()
	for l.requests.Len() > 0 || l.pending.Waiting() || l.closing.waiting() {
		if l.driver != nil {
			l.driver.finishJobs()
		} else {
			l.pending.Sleep(func() bool { return !l.pending.Waiting() && !l.closing.ready() }, l.publish())
		}
		l.runPending(math.MaxInt)
		l.runClosing()
		l.abortHandles()
	}
	l.flush()
	l.immediates.dropAll()
	l.requests.contexts.Close()
}

// outstanding counts what Close may have to call back.
func (l *Loop) outstanding() int {
	n := l.pending.Len()
	for range l.resources() {
		n++
	}
	return n + l.requests.Len() + len(l.closing.next) +
		l.callbacks.ticks.Len() + l.callbacks.microtasks.Len()
}

// allowWork reports whether a new handle, queued callback or failed request may be recorded.
func (l *Loop) allowWork() bool {
	if l.isClosing() {
		l.teardown.allowance--
		return l.teardown.allowance >= 0
	}
	return l.isOpen()
}

// abortAll aborts every handle and cancels every request. For the rest of the run, only
// posts count against passLimit.
func (l *Loop) abortAll() {
	l.finishing = true
	l.abortHandles()
	l.cancelRequests(ErrClosed)
}

func (l *Loop) abortHandles() {
	// Collected first, because aborting takes a handle out of what is being walked.
	for _, r := range slices.Collect(l.resources()) {
		if !r.base().closed {
			r.abort(ErrClosed)
		}
	}
}
