package evloop

import "github.com/evloop/evloop/internal/queue"

// Immediate is a callback queued for the check phase.
type Immediate struct {
	loop  *Loop
	fn    func() // nil once run or stopped
	unref bool
}

type immediateQueue struct {
	queue.FIFO[*Immediate]
	referenced int
}

// Immediate queues fn for the check phase, after the check hooks, like Node's
// setImmediate. Immediates run in the order queued; one queued by another waits
// for the next tick.
func (l *Loop) Immediate(fn func()) *Immediate {
	require(fn != nil, "Immediate", "callback")
	im := &Immediate{loop: l}
	if l.isOpen() {
		im.fn = fn
		im.count(+1)
		l.immediates.Push(im)
	}
	return im
}

// Stop cancels the call and reports whether it was still to come.
func (im *Immediate) Stop() bool {
	waiting := im.fn != nil
	im.count(-1)
	im.fn = nil
	return waiting
}

// Ref undoes Unref.
func (im *Immediate) Ref() { im.setUnref(false) }

// Unref lets the loop sleep or end with the call still to come.
func (im *Immediate) Unref() { im.setUnref(true) }

func (im *Immediate) setUnref(unref bool) {
	im.count(-1)
	im.unref = unref
	im.count(+1)
}

// count adds n to the loop's counts, if im is one that they include.
func (im *Immediate) count(n int) {
	if im.fn != nil && !im.unref {
		im.loop.referents += n
		im.loop.immediates.referenced += n
	}
}

func (l *Loop) runImmediates() {
	for range l.immediates.Len() {
		im := l.immediates.Pop()
		if fn := im.fn; im.Stop() {
			l.enterPhase(PhaseCheck)
			l.call(fn)
		}
	}
}

func (q *immediateQueue) dropAll() {
	for q.Len() > 0 {
		q.Pop().Stop()
	}
}
