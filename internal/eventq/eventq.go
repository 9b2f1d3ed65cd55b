// Package eventq orders the events of a simulation by time, and equal times as scheduled.
package eventq

import "time"

// An Event is something to happen. Embedded in its owner, it spares an allocation.
type Event struct {
	Handler Handler
	place   int // in the heap, plus one; 0 unless it is scheduled
}

// A Handler is what an event does.
type Handler interface{ Fire() }

// Func is a function as a Handler.
type Func func()

// Fire calls f.
func (f Func) Fire() { f() }

// Scheduled reports whether e is in a queue.
func (e *Event) Scheduled() bool { return e.place != 0 }

// Queue is a binary heap of events. The zero value is empty.
type Queue struct {
	heap []entry
	seq  uint64
}

type entry struct {
	when  time.Duration
	seq   uint64
	event *Event
}

func (a *entry) before(b *entry) bool { return a.when < b.when || a.when == b.when && a.seq < b.seq }

// Schedule has e happen at when, and not at any time given before.
func (q *Queue) Schedule(e *Event, when time.Duration) {
	q.Cancel(e)
	q.seq++
	q.heap = append(q.heap, entry{})
	q.settle(len(q.heap)-1, entry{when, q.seq, e})
}

// Cancel takes e out, if it is scheduled.
func (q *Queue) Cancel(e *Event) {
	if !e.Scheduled() {
		return
	}
	hole, end := e.place-1, len(q.heap)-1
	last := q.heap[end]
	q.heap[end], e.place = entry{}, 0
	q.heap = q.heap[:end]
	if hole < end {
		q.settle(hole, last)
	}
}

// Next returns the time of the first event, or the longest duration if there is none.
func (q *Queue) Next() time.Duration {
	if len(q.heap) == 0 {
		return 1<<63 - 1
	}
	return q.heap[0].when
}

// Fire takes out the first event, and has it happen.
func (q *Queue) Fire() {
	e := q.heap[0].event
	q.Cancel(e)
	e.Handler.Fire()
}

// settle stores e above or below a hole.
func (q *Queue) settle(hole int, e entry) {
	for hole > 0 && e.before(&q.heap[(hole-1)/2]) {
		q.store(hole, q.heap[(hole-1)/2])
		hole = (hole - 1) / 2
	}
	for child := 2*hole + 1; child < len(q.heap); child = 2*hole + 1 {
		if child+1 < len(q.heap) && q.heap[child+1].before(&q.heap[child]) {
			child++
		}
		if !q.heap[child].before(&e) {
			break
		}
		q.store(hole, q.heap[child])
		hole = child
	}
	q.store(hole, e)
}

func (q *Queue) store(i int, e entry) {
	q.heap[i] = e
	e.event.place = i + 1
}
