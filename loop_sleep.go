package evloop

import (
	"runtime"
	"time"
)

// sleeper says where the loop sleeps, and so how to wake it.
type sleeper uint8

const (
	awake    sleeper = iota
	onBell           // a channel: several times cheaper, but blind to descriptors and time
	inPoller         // see poller.wait
)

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

// canSkipTime reports whether a virtual clock may jump to the next timer.
func (l *Loop) canSkipTime() bool {
	return l.clock.isVirtual && l.jobs.outstanding == 0 && l.ownsWork() && l.timers.earliest() != never
}

// skipTime stands in for sleeping until the next timer.
func (l *Loop) skipTime() {
	if !l.pollNow() && !l.noticeCancellations() && l.shouldSleep() {
		l.clock.virtual = l.timers.earliest()
	}
	l.shareProcessor()
}

// sleep waits for an event, the deadline or a wake-up, and may return early.
func (l *Loop) sleep(now, deadline instant) []readiness {
	q := &l.pending
	where := inPoller
	if deadline == never && l.descriptors.watching == 0 {
		where = onBell
	}
	// A waker changes its state first and takes the lock second. So either this
	// check sees the change, or the waker sees where the loop sleeps.
	q.mu.Lock()
	if !l.shouldSleep() {
		q.mu.Unlock()
		return nil
	}
	q.sleeper = where
	if !q.meter.sampler.skips() {
		q.meter.beginSleep(l.clock.real())
	}
	l.publish()
	q.mu.Unlock()

	if where == onBell {
		<-q.bell
		return nil
	}
	var ready []readiness
	if l.jobs.outstanding == 0 && l.eagerness.due() {
		ready = l.pollEagerly(deadline)
	} else {
		ready, l.fault = l.poller.wait(now, deadline)
	}
	l.eagerness.afterEvent = len(ready) > 0
	q.mu.Lock()
	l.markAwake()
	q.mu.Unlock()
	return ready
}

// eagerness decides when to poll for a moment instead of sleeping. For a peer that
// answers within microseconds, that takes less time and no more CPU than putting a
// thread to sleep and waking it. It is tried only after an event, and ever more rarely
// unless about five tries in six succeed. It never succeeds if the peer needs the
// loop's processor.
type eagerness struct {
	afterEvent bool
	tries      uint8
	gap, wait  int // in sleeps: between tries, and until the next
}

const (
	eagerFor      = 30 * time.Microsecond
	maxEagerGap   = 255
	triesPerSleep = 16
)

func (e *eagerness) due() bool {
	if !e.afterEvent {
		return false
	}
	e.wait--
	return e.wait < 0
}

func (l *Loop) pollEagerly(deadline instant) (ready []readiness) {
	deadline = min(deadline, l.clock.real().add(eagerFor))
	for len(ready) == 0 && l.shouldSleep() && l.clock.real() < deadline {
		ready = l.fetch()
	}
	e := &l.eagerness
	if len(ready) > 0 {
		e.gap = e.gap * 3 / 4
	} else {
		e.gap = min(4*e.gap+3, maxEagerGap)
	}
	// Go looks at its own descriptors when a processor is idle, so the host's
	// goroutines need the loop to sleep now and then.
	if e.wait, e.tries = e.gap, e.tries+1; e.tries%triesPerSleep == 0 {
		e.wait++
	}
	return ready
}

// wake makes a sleeping loop look at its state again. Any goroutine may call it.
func (l *Loop) wake() {
	l.pending.mu.Lock()
	l.unlockAndWake()
}

// unlockAndWake releases the pending queue's lock. Only the first waker of each
// sleep does any work.
func (l *Loop) unlockAndWake() {
	q := &l.pending
	where := q.sleeper
	if where != awake {
		l.markAwake()
	}
	q.mu.Unlock()
	switch where {
	case onBell:
		q.bell <- struct{}{}
	case inPoller:
		l.poller.wake()
	}
}

// courtesy paces the yields of a loop that never sleeps. Without them, jobs and
// posters that have no other processor wait 10 ms or more for preemption.
type courtesy struct {
	ticks uint8
	next  instant
}

const (
	ticksPerClockRead = 32
	yieldGapAlone     = 20 * time.Microsecond // at GOMAXPROCS=1
	yieldGap          = time.Millisecond      // otherwise a yield wakes a thread, which costs microseconds
)

// shareProcessor is called on each tick that did not sleep.
func (l *Loop) shareProcessor() {
	if l.courtesy.ticks++; l.courtesy.ticks >= ticksPerClockRead {
		l.yield()
	}
}

func (l *Loop) yield() {
	l.courtesy.ticks = 0
	before := l.clock.real()
	if before < l.courtesy.next {
		return
	}
	gap := yieldGap
	if runtime.GOMAXPROCS(0) == 1 {
		gap = yieldGapAlone
	}
	runtime.Gosched()
	// The loop then runs for as long as the others did, or a CPU-bound goroutine
	// would reduce it to a few ticks per time slice.
	after := l.clock.real()
	l.courtesy.next = after.add(max(gap, time.Duration(after-before)))
}
