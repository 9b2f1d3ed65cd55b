package evloop

import "time"

// Stats is a snapshot of a loop. It marshals to JSON, with durations in nanoseconds.
//
// Fields marked "published" are the loop's private counts, which it copies out when
// it goes to sleep, takes up posts and completions, or ends a run, and otherwise
// every tick or, if ticks are very short, every few. The rest are current.
type Stats struct {
	// Ticks counts the loop's iterations (published).
	Ticks uint64 `json:"ticks"`
	// Events counts descriptor events, posts and completions taken up (published).
	Events uint64 `json:"events"`

	// Idle is the time spent asleep with nothing to do, and Busy is the rest of the
	// time spent in runs. They include a sleep or a stall that is in progress, and
	// are real time even if the loop's is virtual. Until the first call of Stats, a
	// loop that has slept thousands of times in a row for mere microseconds times only
	// a sample of those sleeps, and the pause that ends such a run may be left out.
	Idle time.Duration `json:"idleNs"`
	Busy time.Duration `json:"busyNs"`
	// Lag is zero unless [Options.MeasureLag] is set.
	Lag Lag `json:"lag,omitzero"`

	// Handles counts the open handles by kind, such as "timer" or "watcher". Timers
	// and hooks count while they are started. A kind that has none is left out.
	Handles map[string]int `json:"handles"`
	// Holds counts the calls of [Loop.Hold] that are not yet released.
	Holds int `json:"holds"`
	// Requests counts the unfinished requests, jobs included (published).
	Requests int `json:"requests"`
	// GoCalls counts the requests that have a goroutine and no slot (published).
	GoCalls int `json:"goCalls"`

	// Posts counts the posts that have not begun.
	Posts int `json:"posts"`
	// Completions counts the results that the loop has not yet taken up.
	Completions int `json:"completions"`
	// Immediates is the length of the queue of immediates (published).
	Immediates int `json:"immediates"`
	// Buffered counts the bytes written to streams and not yet sent.
	Buffered int64 `json:"bufferedBytes"`

	// Pool covers the jobs of every loop that shares the pool.
	Pool PoolStats `json:"pool"`
}

// Utilization returns the share of its running time, from 0 to 1, that the loop was
// busy between an earlier snapshot and s. The zero Stats stands for the beginning.
func (s Stats) Utilization(earlier Stats) float64 {
	busy, idle := s.Busy-earlier.Busy, s.Idle-earlier.Idle
	if busy == 0 {
		return 0
	}
	return float64(busy) / float64(busy+idle)
}

// PoolStats describes a [Pool], by kind of job.
type PoolStats struct {
	Blocking JobStats `json:"blocking"` // [Submit] and file operations
	Compute  JobStats `json:"compute"`  // [Compute]
	Lookup   JobStats `json:"lookup"`   // the system's name resolver
}

// JobStats describes the slots and the queue of one kind of job.
type JobStats struct {
	Slots   int `json:"slots"`   // how many jobs may run at once
	Running int `json:"running"` // jobs that have begun, each in a slot
	Queued  int `json:"queued"`  // jobs that have not begun

	// Waited counts the jobs that found no free slot.
	Waited uint64 `json:"waited"`
	// Timed counts those of them whose wait was measured and ended with a slot, and
	// Wait is the sum of those waits, so the mean is Wait/Timed. Every waiting job
	// is timed, except in a rapid burst, which is sampled.
	Timed uint64        `json:"timed"`
	Wait  time.Duration `json:"waitNs"`
	// OldestWait is how long the first timed job that is still queued has waited.
	OldestWait time.Duration `json:"oldestWaitNs"`
}

// Stats returns a snapshot. Any goroutine may call it, also while a callback is
// stuck and after Close. It does not wake the loop.
func (l *Loop) Stats() Stats {
	s := Stats{Handles: l.census.snapshot(), Buffered: l.streams.backlog.Load(), Pool: l.opts.Pool.stats()}

	q := &l.pending
	q.mu.Lock()
	defer q.mu.Unlock()
	m, now := &q.meter, l.clock.real()
	m.stopSampling(q.sleeper != awake)
	s.Ticks, s.Events = m.ticks, m.events
	s.Requests, s.GoCalls = m.requests, m.goCalls
	s.Immediates = m.immediates
	s.Idle, s.Busy = m.total(activityIdle, now), m.total(activityBusy, now)
	s.Lag = m.lag(now)
	s.Holds = q.holds.Len()
	s.Posts = q.inboxPosts + int(q.batchPosts.Load())
	s.Completions = q.inbox.Len() - q.inboxPosts
	return s
}

func (p *Pool) stats() PoolStats {
	of := func(kind laneKind) JobStats { return p.lanes[kind].stats(p.slots(kind)) }
	return PoolStats{Blocking: of(laneBlocking), Compute: of(laneCompute), Lookup: of(laneLookup)}
}

func (ln *lane) stats(slots int) JobStats {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	w := &ln.waits
	s := JobStats{
		Slots: slots, Running: ln.running, Queued: ln.queue.Len(),
		Waited: w.waited, Timed: w.timed, Wait: w.total,
	}
	// Bounded, since cancellations can leave a long queue with no timed job in it.
	node := ln.queue.Front()
	for left := slots + maxStride; node != nil && left > 0; node, left = node.Next(), left-1 {
		if at := node.Value.queuedAt; at != 0 {
			s.OldestWait = time.Duration(w.clock.real() - at)
			break
		}
	}
	return s
}
