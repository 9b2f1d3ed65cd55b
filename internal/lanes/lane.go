// Package lanes runs jobs on a bounded number of goroutines, first in, first out.
package lanes

import (
	"sync"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/meter"
	"github.com/evloop/evloop/internal/queue"
)

// Lane is the slots, queue and workers of one kind of job. It is safe for concurrent use.
//
// At most one worker at a time is on its way to the queue, and it calls the next if
// it leaves work behind. So a burst costs the submitter one wake-up, not one per job.
type Lane struct {
	mu      backoff.Mutex
	queue   queue.List[*Entry]
	limit   int
	slots   int
	running int
	called  bool     // a worker is on its way
	resting []worker // most recent last, since its stack is still warm
	leaving bool
	workers sync.WaitGroup

	origin        time.Time // of the times at which jobs were queued
	sampler       meter.Sampler
	skipped       int // waits since the last that was timed
	waited, timed uint64
	totalWait     time.Duration
}

// A worker rests by receiving from its channel.
type worker chan struct{}

// A Job is work for a lane. Both methods run on a worker.
type Job interface {
	// Perform does the work. It may call runtime.Goexit, but must not panic.
	Perform()
	// Report follows once the slot is free again.
	Report()
}

// An Entry is a job's place in a lane. Embedded in the job, it spares an allocation. It
// can be used again once the job has reported or been withdrawn.
type Entry struct {
	node     queue.Node[*Entry]
	job      Job
	queuedAt time.Duration // 0 unless the wait for a slot is timed
}

// Stats describes a lane.
type Stats struct {
	Slots, Running, Queued int
	Waited, Timed          uint64
	Wait, OldestWait       time.Duration
}

// New returns a lane in which up to limit jobs may wait for a slot.
func New(limit int) *Lane { return &Lane{limit: limit, origin: time.Now()} }

// Submit queues job unless the queue is full, and reports whether it has to wait for a
// slot. From now on the lane has that many slots.
func (ln *Lane) Submit(e *Entry, job Job, slots int) (accepted, waits bool) {
	e.node.Value, e.job, e.queuedAt = e, job, 0
	ln.mu.Lock()
	ln.slots = slots
	ahead := ln.running + ln.queue.Len() - slots
	if ahead >= ln.limit {
		ln.mu.Unlock()
		return false, false
	}
	if ahead >= 0 {
		ln.beginWait(e, ahead == 0)
	}
	ln.queue.PushBack(&e.node)
	ln.unlockAndCall()
	return true, ahead >= 0
}

// Withdraw takes e out of the queue, unless a worker already has.
func (ln *Lane) Withdraw(e *Entry) bool {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	queued := ln.queue.Has(&e.node)
	if queued {
		ln.queue.Remove(&e.node)
	}
	return queued
}

// Stats returns a snapshot of a lane that has the given number of slots.
func (ln *Lane) Stats(slots int) Stats {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	s := Stats{
		Slots: slots, Running: ln.running, Queued: ln.queue.Len(),
		Waited: ln.waited, Timed: ln.timed, Wait: ln.totalWait,
	}
	// Bounded, since withdrawals can leave a long queue with no timed job in it.
	node := ln.queue.Front()
	for left := slots + meter.MaxStride; node != nil && left > 0; node, left = node.Next(), left-1 {
		if at := node.Value.queuedAt; at != 0 {
			s.OldestWait = time.Since(ln.origin) - at
			break
		}
	}
	return s
}

// Dismiss ends the workers and waits for them. A later Submit starts new ones.
func (ln *Lane) Dismiss() {
	ln.mu.Lock()
	ln.leaving = true
	for _, w := range ln.resting {
		close(w)
	}
	ln.resting = nil
	ln.mu.Unlock()

	ln.workers.Wait()

	ln.mu.Lock()
	ln.leaving = false
	ln.mu.Unlock()
}

func (ln *Lane) startable() bool { return ln.queue.Len() > 0 && ln.running < ln.slots }

// unlockAndCall releases the lock and sends for a worker if one is needed.
func (ln *Lane) unlockAndCall() {
	if ln.called || !ln.startable() {
		ln.mu.Unlock()
		return
	}
	ln.called = true
	last := len(ln.resting) - 1
	if last < 0 {
		ln.workers.Go(ln.work)
		ln.mu.Unlock()
		return
	}
	w := ln.resting[last]
	ln.resting = ln.resting[:last]
	ln.mu.Unlock()
	w <- struct{}{}
}

// work is a worker's life. It begins as the one that was called.
func (ln *Lane) work() {
	w := make(worker, 1)
	var current *Entry
	var pace pacer
	defer func() {
		if current != nil { // the job called runtime.Goexit
			ln.mu.Lock()
			ln.running--
			ln.unlockAndCall()
			current.job.Report()
		}
	}()
	for called := true; called; _, called = <-w {
		ln.mu.Lock()
		ln.called = false
		current = ln.takeAndUnlock(w)
		for current != nil {
			current.job.Perform()
			// The slot is given up first, so that done finds it free.
			finished := current
			ln.mu.Lock()
			ln.running--
			current = ln.takeAndUnlock(w)
			finished.job.Report()
			if current != nil {
				pace.turn()
			}
		}
		pace.rest()
	}
}

// takeAndUnlock returns w's next job, or nil if w is now to rest.
func (ln *Lane) takeAndUnlock(w worker) *Entry {
	if !ln.startable() {
		if ln.leaving {
			close(w)
		} else {
			ln.resting = append(ln.resting, w)
		}
		ln.mu.Unlock()
		return nil
	}
	node := ln.queue.Front()
	ln.queue.Remove(node)
	ln.running++
	ln.endWait(node.Value)
	ln.unlockAndCall()
	return node.Value
}

// beginWait always times the first in line, so that a burst that is over does not hide
// the waits that follow it.
func (ln *Lane) beginWait(e *Entry, first bool) {
	ln.waited++
	ln.skipped++
	if first || ln.skipped > ln.sampler.Skip() {
		ln.skipped = 0
		e.queuedAt = time.Since(ln.origin)
		ln.sampler.Sampled(e.queuedAt)
	}
}

func (ln *Lane) endWait(e *Entry) {
	if e.queuedAt != 0 {
		ln.timed++
		ln.totalWait += time.Since(ln.origin) - e.queuedAt
	}
}
