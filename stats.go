package evloop

import (
	"strings"
	"time"

	"github.com/evloop/evloop/internal/inspect"
)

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
	// GoCalls counts the requests that have a goroutine and no slot.
	GoCalls int `json:"goCalls"`

	// Posts counts the posts that have not begun.
	Posts int `json:"posts"`
	// Completions counts the results that the loop has not yet taken up.
	Completions int `json:"completions"`
	// Immediates is the length of the queue of immediates (published).
	Immediates int `json:"immediates"`
	// Buffered counts the bytes written to streams and not yet sent. Another goroutine
	// may not see those that the running tick is gathering.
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

// Lag is how late the loop gets to work that is due. Each tick gives one sample: how
// long the loop was awake between two polls, which is how long new work could have
// waited, or the lateness of a timer that it fired meanwhile, whichever is more.
// Sleep is not lag, and a sleeping loop takes no samples.
type Lag struct {
	Count uint64 `json:"count"`
	// P50 and P99 are percentiles, rounded up by at most 1/32.
	P50 time.Duration `json:"p50Ns"`
	P99 time.Duration `json:"p99Ns"`
	// Max includes a stall that is in progress.
	Max time.Duration `json:"maxNs"`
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

// A Reason is one thing that keeps a loop alive.
type Reason struct {
	// Kind is a handle's kind as in [Stats.Handles], the call that started a request,
	// such as "Submit", or one of "immediate", "hold", "post", "completion", "close",
	// "tick", "microtask" and "output".
	Kind string `json:"kind"`
	// Func is its callback, or for a hold the caller of [Loop.Hold].
	Func Func `json:"func"`
}

// String returns the kind and the callback, as in "timer main.poll (/src/main.go:12)".
func (r Reason) String() string { return strings.TrimSpace(r.Kind + " " + r.Func.String()) }

// Stats returns a snapshot. Any goroutine may call it, also while a callback is
// stuck and after Close. It does not wake the loop.
func (l *Loop) Stats() Stats {
	if l.onLoop() {
		l.streams.publish()
	}
	m := l.pending.Stats()
	return Stats{
		Ticks: m.Ticks, Events: m.Events + m.Taken,
		Idle: m.Idle, Busy: m.Busy, Lag: Lag(m.Lag),
		Handles: l.handles.Snapshot(), Holds: m.Holds,
		Requests: m.Requests, GoCalls: int(l.jobs.goroutines.Load()),
		Posts: m.Posts, Completions: m.Others, Immediates: m.Immediates,
		Buffered: l.streams.published.Load(),
		Pool:     l.opts.Pool.stats(),
	}
}

// ResetLag forgets the samples behind [Stats.Lag], so that it describes the time from
// now on. Any goroutine may call it.
func (l *Loop) ResetLag() { l.pending.ResetLag() }

// WhyAlive lists what keeps the loop alive, and is empty if [Loop.Alive] is false.
// From another goroutine, ask through [Loop.Call].
func (l *Loop) WhyAlive() []Reason {
	l.checkOwner("WhyAlive")
	var sites []site
	for r := range l.resources() {
		if h := r.base(); h.active && !h.unref {
			sites = append(sites, r.site())
		}
	}
	sites = append(sites, l.workSites()...)
	sites = append(sites, l.pendingSites()...)
	sites = append(sites, l.closing.sites()...)
	sites = append(sites, l.callbacks.sites()...)
	for range l.unflushed.Len() {
		sites = append(sites, site{kind: "output"})
	}

	reasons, funcs := make([]Reason, len(sites)), make(inspect.FuncCache)
	for i, s := range sites {
		reasons[i] = Reason{s.kind, Func(funcs.At(s.pc))}
	}
	return reasons
}

func (p *Pool) stats() PoolStats {
	of := func(kind laneKind) JobStats { return JobStats(p.lanes[kind].Stats(p.slots(kind))) }
	return PoolStats{Blocking: of(laneBlocking), Compute: of(laneCompute), Lookup: of(laneLookup)}
}
