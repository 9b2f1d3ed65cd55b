package evloop

// pendingPassesAfterPoll bounds how far a chain of completions can advance before
// the rest of the tick gets its turn. These passes share one passLimit.
const pendingPassesAfterPoll = 8

// runMode is libuv's uv_run_mode.
type runMode uint8

const (
	runDefault runMode = iota
	runOnce            // a tick that has had work does not sleep for more
	runNoWait
)

// tick is one iteration of the loop, in the order of libuv's uv_run. A phase that has
// nothing to do is not even called, since the calls would be most of an empty tick.
func (l *Loop) tick(mode runMode) {
	beganIdle := mode == runOnce && !l.busy()
	hadWork := l.beforePoll()
	maySleep := mode == runDefault || beganIdle && !hadWork
	l.poll(maySleep && !l.busy())
	l.afterPoll()
}

// beforePoll reports whether it found completions or cancellations, which may have come a moment ago.
func (l *Loop) beforePoll() (hadWork bool) {
	l.countTick()
	if l.clock.isVirtual {
		hadWork = l.noticeCancellations()
	}
	if l.pending.Waiting() {
		hadWork = true
		l.runPending(passLimit)
	}
	l.runHooks(PhaseIdle, &l.idle)
	l.runHooks(PhasePrepare, &l.prepare)
	l.flush()
	return hadWork
}

func (l *Loop) afterPoll() {
	if l.news.Waiting() {
		l.news.Deliver(newsItem.deliver)
	}
	l.flush()
	if l.pending.Waiting() {
		l.runPendingAfterPoll()
	}
	l.runHooks(PhaseCheck, &l.check)
	if l.immediates.Len() > 0 {
		l.runImmediates()
	}
	l.runClosing()
	if l.hasTimers() {
		l.runTimers()
	}
	l.flush()
}

// poll dispatches I/O events. If the loop has nothing else to do it first sleeps:
// until an event, the next timer, or a wake-up from another goroutine.
func (l *Loop) poll(maySleep bool) {
	l.enterPhase(PhasePoll)
	if l.descriptors.arrivals.Len() > 0 {
		delivered := l.dispatchWithArrivals()
		if delivered {
			return
		}
	}
	for maySleep && l.shouldSleep() {
		now, deadline := instant(0), never
		if l.hasTimers() {
			now, deadline = l.nextDeadline()
			if deadline <= now {
				break
			}
			if l.canSkipTime() {
				l.skipTime()
				return
			}
		}
		ready := l.sleep(now, deadline)
		delivered := len(ready) > 0 && l.dispatch(ready)
		if delivered || l.pending.Waiting() || l.timerDue(deadline) {
			return
		}
	}
	if l.descriptors.watching > 0 {
		l.dispatch(l.fetch())
	}
	l.yielder.Turn()
}

// shouldSleep reports whether sleeping would delay nothing, and something will end it.
func (l *Loop) shouldSleep() bool {
	return !l.busy() && !l.closing.ready() && !l.news.Waiting() && l.expectsWork() && !l.interrupted()
}

func (l *Loop) runPendingAfterPoll() {
	for i, room := 0, passLimit; i < pendingPassesAfterPoll && room > 0 && l.pending.Waiting(); i++ {
		room = l.runPending(room)
		l.flush()
		if l.descriptors.watching > 0 && i+1 < pendingPassesAfterPoll {
			l.awaitReply()
		}
	}
}

// awaitReply yields for a moment, if the loop would otherwise go on to sleep. A post or a
// completion often leads to another within microseconds, and taking that in the same tick
// spares a sleep in the poller, which costs several times as much.
func (l *Loop) awaitReply() {
	if l.clock.isVirtual || l.check.Len() > 0 || !l.shouldSleep() {
		return
	}
	l.replies.Await(l.pending.Waiting)
}

// A flusher holds output gathered during the tick, so that many small writes leave
// in one system call. It runs no callback.
type flusher interface{ flush() }

// flushLater has the loop flush f.
func (l *Loop) flushLater(f flusher) {
	l.unflushed.Push(f)
	l.gathered = true
}

// flush sends the gathered output.
func (l *Loop) flush() {
	if l.gathered {
		l.flushAll()
	}
}

func (l *Loop) flushAll() {
	for l.unflushed.Len() > 0 {
		l.unflushed.Pop().flush()
	}
	l.gathered = false
}
