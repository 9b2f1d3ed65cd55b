package evloop

import (
	"math"
	"sync/atomic"
	"time"
)

// Timer calls a function on the loop after a delay, once or repeatedly. It is never
// early. Timers fire by deadline, and equal deadlines in the order they were started.
// A timer that is not started needs no Close.
type Timer struct {
	handle
	fn     func()
	period time.Duration // oneShot, or an interval's period
	timerPlace
}

// timerRole tells users' timers from the library's own, which their owners stop and
// users never see.
type timerRole uint8

const (
	usersTimer timerRole = iota
	internalTimer
	realTimeTimer // internal, and not subject to virtual time
)

const oneShot time.Duration = -1

const (
	pauseForNews    = 3 * time.Millisecond
	pausesAfterNews = 64
)

// AfterFunc calls fn once, d from now, like Node's setTimeout. A negative d is 0.
func (l *Loop) AfterFunc(d time.Duration, fn func()) *Timer {
	l.checkOwner("AfterFunc")
	require(fn != nil, "AfterFunc", "callback")
	t := &Timer{handle: l.newHandle(), fn: fn, period: oneShot}
	t.restart(t.now(), d)
	return t
}

// Every calls fn every d, like Node's setInterval. It keeps its rate, skipping the
// periods that it missed. With d of 0 it fires on every tick.
func (l *Loop) Every(d time.Duration, fn func()) *Timer {
	l.checkOwner("Every")
	require(fn != nil, "Every", "callback")
	t := &Timer{handle: l.newHandle(), fn: fn}
	t.restart(t.now(), d)
	return t
}

// newInternalTimer returns a stopped timer that does not keep the loop alive. Its
// owner must stop it on closing.
func (l *Loop) newInternalTimer(role timerRole, fn func()) *Timer {
	t := &Timer{handle: handle{loop: l, unref: true}, fn: fn, period: oneShot}
	t.role = role
	return t
}

// Stop stops the timer and reports whether it was still going to fire.
func (t *Timer) Stop() bool {
	t.loop.checkOwner("Timer.Stop")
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
	// Reading the clock waits for earlier loads, but not for stores. So a store, which restart
	// repeats or undoes, fetches a timer that is not in the cache while the clock is being read.
	t.pushedBack = true
	reading := time.Since(processStart)
	t.loop.checkOwner("Timer.Reset")
	if c := &t.loop.clock; c.isSystem {
		return t.restart(instant(reading-c.sinceProcessStart), d)
	}
	return t.restart(t.now(), d)
}

// Close stops the timer for good. See [Handle].
func (t *Timer) Close() error { return closeNow(t) }

func (t *Timer) restart(now instant, d time.Duration) bool {
	if t.defunct() {
		return false
	}
	d = max(d, 0)
	if t.period != oneShot {
		t.period = d
	}
	h, when := t.heap(), now.add(d)
	if t.active {
		h.move(t, when, d)
		return true
	}
	h.add(t, when, d)
	t.setStarted(true)
	return false
}

func (t *Timer) abort(cause error) {
	t.Stop()
	t.finish(cause)
}

// setStarted must change the timer's state.
func (t *Timer) setStarted(started bool) {
	t.setActive(started)
	switch {
	case t.role != usersTimer:
	case started:
		t.loop.handles.AddTimers(1)
	default:
		t.loop.handles.AddTimers(-1)
	}
}

func (t *Timer) site() site { return site{"timer", funcPC(t.fn)} }

func (t *Timer) heap() *timerHeap {
	if t.role == realTimeTimer {
		return &t.loop.realTimers
	}
	return &t.loop.timers
}

func (t *Timer) now() instant {
	c := &t.loop.clock
	if c.isVirtual && t.role != realTimeTimer {
		return c.virtual
	}
	return c.real()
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
	for t, fired := h.due(now), 1; t != nil && t.seq <= lastStarted; t, fired = h.due(now), fired+1 {
		if fired%prefetchEvery == 0 {
			h.prefetch()
		}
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

// nextDeadline returns the real time by which a timer needs the loop, and the real
// time now.
func (l *Loop) nextDeadline() (now, deadline instant) {
	deadline = l.realTimers.earliest()
	if next := l.timers.earliest(); !l.clock.isVirtual {
		deadline = min(deadline, next)
	} else if next <= l.clock.virtual {
		return 0, 0
	}
	if deadline != never {
		now = l.clock.real()
	}
	return now, deadline
}

func (l *Loop) timerDue(deadline instant) bool {
	return deadline != never && deadline <= l.clock.real()
}

// instant is a time on a loop's clock, in nanoseconds since the loop was made.
type instant int64

// never is later than every deadline.
const never instant = math.MaxInt64

// add returns the instant d after t. A negative d is 0, and a huge one saturates.
func (t instant) add(d time.Duration) instant {
	return t + min(instant(max(d, 0)), never-1-t)
}

// processStart lets the system's clock be read without a look at any loop.
var processStart = time.Now()

// clock is a loop's source of time.
type clock struct {
	start             time.Time
	sinceProcessStart time.Duration // of start, if isSystem
	isSystem          bool          // it is neither virtual, simulated nor that of a synctest bubble
	isVirtual         bool
	virtual           instant
	pins              int           // see pinClock
	pauses            int           // see expectLateNews
	simulated         *atomic.Int64 // if not nil, it stands in for the real time
}

// real reads the monotonic clock. It is safe from any goroutine.
func (c *clock) real() instant {
	if c.simulated != nil {
		return instant(c.simulated.Load())
	}
	return instant(time.Since(c.start))
}

// uptime is real for packages that know no instant.
func (c *clock) uptime() time.Duration { return time.Duration(c.real()) }

// now reads the clock that users' timers follow.
func (c *clock) now() instant {
	if c.isVirtual {
		return c.virtual
	}
	return c.real()
}

// pinClock says that work is outstanding on another goroutine, until unpinClock. Virtual
// time does not jump meanwhile, and the loop does not spin on a processor that it may need.
func (l *Loop) pinClock() { l.clock.pins++ }

func (l *Loop) unpinClock() { l.clock.pins-- }

// expectLateNews says that goroutines are at I/O which a descriptor would show at once. For a
// while, virtual time then gives them a moment before each jump.
func (l *Loop) expectLateNews() { l.clock.pauses = pausesAfterNews }

// canSkipTime reports whether a virtual clock may jump to the next timer.
func (l *Loop) canSkipTime() bool {
	return l.clock.isVirtual && l.clock.pins == 0 && l.ownsWork() && l.timers.earliest() != never
}

// skipTime stands in for sleeping until the next timer.
func (l *Loop) skipTime() {
	if l.clock.pauses > 0 {
		l.clock.pauses--
		time.Sleep(pauseForNews)
	}
	delivered := l.descriptors.watching > 0 && l.dispatch(l.fetch())
	progressed := delivered || l.noticeCancellations()
	if !progressed && l.shouldSleep() {
		l.clock.virtual = l.timers.earliest()
	}
	l.yielder.Turn()
}
