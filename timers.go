package evloop

import "time"

// Timer calls a function on the loop after a delay, once or repeatedly. It is never
// early. Timers fire by deadline, and equal deadlines in the order they were started.
// A timer that is not started needs no Close.
type Timer struct {
	handle
	fn     func()
	period time.Duration // oneShot, or an interval's period
	timerPlace
	internal bool // the library's own, closed by its owner and hidden from users
	realTime bool
}

const oneShot time.Duration = -1

// AfterFunc calls fn once, d from now, like Node's setTimeout. A negative d is 0.
func (l *Loop) AfterFunc(d time.Duration, fn func()) *Timer {
	require(fn != nil, "AfterFunc", "callback")
	t := &Timer{handle: l.newHandle(), fn: fn, period: oneShot}
	t.Reset(d)
	return t
}

// Every calls fn every d, like Node's setInterval. It keeps its rate, skipping the
// periods that it missed. With d of 0 it fires on every tick.
func (l *Loop) Every(d time.Duration, fn func()) *Timer {
	require(fn != nil, "Every", "callback")
	t := &Timer{handle: l.newHandle(), fn: fn}
	t.Reset(d)
	return t
}

// newInternalTimer returns a stopped timer that does not keep the loop alive. Its
// owner must stop it on closing.
func (l *Loop) newInternalTimer(realTime bool, fn func()) *Timer {
	return &Timer{handle: handle{loop: l, unref: true}, fn: fn, period: oneShot, internal: true, realTime: realTime}
}

// Stop stops the timer and reports whether it was still going to fire.
func (t *Timer) Stop() bool {
	if !t.active {
		return false
	}
	t.heap().remove(t)
	t.setStarted(false)
	return true
}

// Reset restarts the timer to fire d from now, also if it has fired or was stopped,
// and reports whether it was still going to fire. For an interval, d is the new
// period. A closed timer stays closed.
func (t *Timer) Reset(d time.Duration) bool {
	if t.defunct() {
		return false
	}
	d = max(d, 0)
	if t.period != oneShot {
		t.period = d
	}
	when := t.now().add(d)
	if t.active {
		t.heap().move(t, when, d)
		return true
	}
	t.heap().add(t, when, d)
	t.setStarted(true)
	return false
}

// Close stops the timer for good. See [Handle].
func (t *Timer) Close() error { return closeNow(t) }

func (t *Timer) abort(cause error) {
	t.Stop()
	t.finish(cause)
}

// setStarted must change the timer's state.
func (t *Timer) setStarted(started bool) {
	t.setActive(started)
	switch {
	case t.internal:
	case started:
		t.loop.census.timers.Add(1)
	default:
		t.loop.census.timers.Add(-1)
	}
}

func (t *Timer) site() site { return site{"timer", funcPC(t.fn)} }

func (t *Timer) heap() *timerHeap {
	if t.realTime {
		return &t.loop.realTimers
	}
	return &t.loop.timers
}

func (t *Timer) now() instant {
	if t.realTime {
		return t.loop.clock.real()
	}
	return t.loop.clock.now()
}

func (l *Loop) hasTimers() bool { return !l.timers.empty() || !l.realTimers.empty() }

// runTimers fires the timers that are due when it begins.
func (l *Loop) runTimers() {
	if !l.realTimers.empty() {
		l.fireTimers(&l.realTimers, l.clock.real())
	}
	if !l.timers.empty() {
		l.fireTimers(&l.timers, l.clock.now())
	}
}

func (l *Loop) fireTimers(h *timerHeap, now instant) {
	// A timer started during the pass sorts behind all that were due, and waits for
	// the next one, so that I/O gets its turn.
	lastStarted := h.seq
	for t := h.due(now); t != nil && t.seq <= lastStarted; t = h.due(now) {
		if l.observer != nil {
			l.observer.enterTimer(t)
		}
		h.remove(t)
		if t.period == oneShot {
			t.setStarted(false)
		} else {
			h.add(t, t.nextBeat(), t.period)
		}
		l.call(t.fn)
	}
}

// nextBeat returns the first of an interval's deadlines that is still ahead.
func (t *Timer) nextBeat() instant {
	now := t.now()
	if t.period == 0 {
		return now
	}
	return now.add(t.period - time.Duration(now-t.when)%t.period)
}
