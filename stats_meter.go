package evloop

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// This file is the bookkeeping behind Stats, which is always on. A tick costs about
// as much as a clock read or two locks, so it takes neither for itself.

// counts are the loop's own: plain fields, which publish copies into the meter.
type counts struct {
	ticks     uint64
	events    uint64
	publishAt uint64 // the tick that publishes if nothing else has by then
	pace      pace
}

type activity uint8

const (
	activityStopped activity = iota
	activityBusy
	activityIdle
	activityUntimed // some of each; see sleepSampler
	activityCount
)

// meter is what other goroutines may read. The pending queue's lock guards it,
// because the loop holds that anyway whenever it sleeps or is woken.
type meter struct {
	activity activity
	since    instant
	spent    [activityCount]time.Duration // before since

	ticks, events                 uint64
	requests, goCalls, immediates int

	sampler sleepSampler
	lags    *lagRecord // nil unless lag is measured
}

func (m *meter) switchTo(next activity, now instant) {
	d := time.Duration(now - m.since)
	if s := &m.sampler; m.activity != activityUntimed {
		m.spent[m.activity] += d
		s.last[m.activity] = d
	} else if s.skip = 0; d <= untimedCycles*fastOccasion {
		idle := time.Duration(int64(d) * int64(s.last[activityIdle]) / max(int64(s.cycle()), 1))
		m.spent[activityIdle] += idle
		m.spent[activityBusy] += d - idle
	} else { // there is no telling whether that was a sleep or a stall
		s.streak = 0
	}
	m.activity, m.since = next, now
}

// sleepSampler spares a loop that sleeps every microsecond the two clock reads that
// would be a fifth of its work, for as long as nobody has asked for its Stats.
type sleepSampler struct {
	exact  bool // somebody has
	streak int  // fast cycles of sleep and work in a row
	skip   int  // cycles still to pass untimed
	last   [activityCount]time.Duration
}

const (
	sampleAfter   = 4096
	untimedCycles = 64
)

func (s *sleepSampler) cycle() time.Duration { return s.last[activityIdle] + s.last[activityBusy] }

// skips reports whether the sleep that is beginning goes untimed.
func (s *sleepSampler) skips() bool {
	if s.skip == 0 {
		return false
	}
	s.skip--
	return true
}

// beginSleep is called for each of the other sleeps.
func (m *meter) beginSleep(now instant) {
	s := &m.sampler
	timed := m.activity == activityBusy
	m.switchTo(activityIdle, now)
	if s.streak = min(s.streak+1, sampleAfter); s.cycle() > fastOccasion {
		s.streak = 0
	}
	if timed && s.streak == sampleAfter && !s.exact && m.lags == nil {
		m.activity, s.skip = activityUntimed, untimedCycles-1
	}
}

// stopSampling makes the times exact from now on. A long stretch that is not yet timed
// is taken to be what the loop is doing now.
func (m *meter) stopSampling(asleep bool) {
	if m.sampler.exact, m.sampler.skip = true, 0; m.activity == activityUntimed {
		if m.activity = activityBusy; asleep {
			m.activity = activityIdle
		}
	}
}

func (m *meter) total(of activity, now instant) time.Duration {
	if m.activity == of {
		return m.spent[of] + time.Duration(now-m.since)
	}
	return m.spent[of]
}

// publish needs the pending queue's lock.
func (l *Loop) publish() {
	c, m := &l.counts, &l.pending.meter
	m.ticks, m.events = c.ticks, c.events
	m.requests, m.goCalls = l.requests.n, l.jobs.goroutines
	m.immediates = l.immediates.Len()
	c.publishAt = c.ticks + 1 + uint64(c.pace.skip)
}

func (l *Loop) countTick() {
	if l.counts.ticks++; l.counts.ticks >= l.counts.publishAt {
		l.publishOverdue()
	}
}

func (l *Loop) publishOverdue() {
	l.counts.pace.observe(l.clock.real())
	l.pending.mu.Lock()
	l.publish()
	l.pending.mu.Unlock()
}

// setActivity marks the beginning or the end of a run.
func (l *Loop) setActivity(next activity) {
	q := &l.pending
	q.mu.Lock()
	l.publish()
	q.meter.switchTo(next, l.clock.real())
	q.mu.Unlock()
}

// markAwake ends the sleep, if there is one. It needs the pending queue's lock.
func (l *Loop) markAwake() {
	q := &l.pending
	q.sleeper = awake
	if q.meter.activity == activityIdle {
		q.meter.switchTo(activityBusy, l.clock.real())
	}
}

// pace thins out a measurement while its occasions come so fast that it would slow them.
type pace struct {
	skip   int // occasions to let pass before the next measurement
	streak int // measurements in a row that came fast
	last   instant
}

const (
	fastOccasion = 20 * time.Microsecond
	exactStreak  = 16 // a short burst is measured in full
	maxStride    = 256
)

// observe notes a measurement made at now, and sets skip.
func (p *pace) observe(now instant) {
	if time.Duration(now-p.last) > fastOccasion*time.Duration(p.skip+1) {
		p.skip, p.streak = 0, 0
	} else if p.streak < exactStreak {
		p.streak++
	} else {
		p.skip = min(2*p.skip+1, maxStride-1)
	}
	p.last = now
}

// waitMeter times the jobs that find no free slot. The lane's lock guards it.
type waitMeter struct {
	clock         clock
	pace          pace
	skipped       int
	waited, timed uint64
	total         time.Duration
}

// begin notes that j has to wait. The first in line is always timed, so that a
// burst that is over does not hide the waits that follow it.
func (w *waitMeter) begin(j *job, first bool) {
	w.waited++
	if w.skipped++; first || w.skipped > w.pace.skip {
		w.skipped = 0
		j.queuedAt = w.clock.real()
		w.pace.observe(j.queuedAt)
	}
}

// end notes that j has a slot.
func (w *waitMeter) end(j *job) {
	if j.queuedAt != 0 {
		w.timed++
		w.total += time.Duration(w.clock.real() - j.queuedAt)
	}
}

// census counts a loop's handles. Timers and hooks come and go too fast for a lock.
type census struct {
	timers, hooks atomic.Int64

	mu    sync.Mutex
	kinds []kindCount // a handle's kind is its index plus one
}

type kindCount struct {
	name string
	open int
}

// add counts r, once however often it is called, while the loop holds it by a
// descriptor or in its registry.
func (c *census) add(r resource) {
	h := r.base()
	if h.kind != 0 {
		return
	}
	name := r.site().kind
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.kinds, func(k kindCount) bool { return k.name == name })
	if i < 0 {
		i = len(c.kinds)
		c.kinds = append(c.kinds, kindCount{name: name})
	}
	c.kinds[i].open++
	h.kind = uint8(i + 1)
}

func (c *census) remove(h *handle) {
	if h.kind != 0 {
		c.mu.Lock()
		c.kinds[h.kind-1].open--
		c.mu.Unlock()
		h.kind = 0
	}
}

func (c *census) snapshot() map[string]int {
	open := make(map[string]int)
	add := func(kind string, n int) {
		if n > 0 {
			open[kind] += n
		}
	}
	add("timer", int(c.timers.Load()))
	add("hook", int(c.hooks.Load()))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range c.kinds {
		add(k.name, k.open)
	}
	return open
}
