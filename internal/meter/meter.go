// Package meter is the bookkeeping behind a loop's statistics: busy and idle time, lag,
// and counts of handles.
package meter

import "time"

// Activity is what a loop is doing.
type Activity uint8

// The activities.
const (
	Stopped Activity = iota
	Busy
	idle
	untimed // some of each; see sleepSampler
	activities
)

// Meter adds up the time spent in each activity. It begins stopped. It is not safe
// for concurrent use.
type Meter struct {
	origin   time.Time
	fakeNow  *time.Duration // replaces the clock in tests
	activity Activity
	since    time.Duration
	spent    [activities]time.Duration // before since
	sleeps   sleepSampler

	lags     *histogram // nil unless lag is measured
	lastPoll time.Duration
}

// Reading is a meter's totals, including the activity in progress.
type Reading struct {
	Idle, Busy time.Duration
	Lag        Lag
}

// Lag summarises the samples of lag.
type Lag struct {
	Count         uint64
	P50, P99, Max time.Duration
}

// Init starts the meter's clock.
func (m *Meter) Init(origin time.Time) { m.origin = origin }

// Switch ends the activity in progress and begins next.
func (m *Meter) Switch(next Activity) {
	now := m.now()
	d := now - m.since
	if m.activity == untimed {
		asleep, awake := m.sleeps.apportion(d)
		m.spent[idle] += asleep
		m.spent[Busy] += awake
	} else {
		m.spent[m.activity] += d
		m.sleeps.last[m.activity] = d
	}
	m.activity, m.since = next, now
}

// BeginSleep notes that the loop falls asleep. Outside a run it does nothing.
func (m *Meter) BeginSleep() {
	if m.sleeps.skip > 0 {
		m.sleeps.skip--
	} else if m.activity != Stopped {
		m.beginTimedSleep()
	}
}

// EndSleep notes that the loop has been woken, if it was asleep.
func (m *Meter) EndSleep() {
	if m.activity == idle {
		m.Switch(Busy)
	}
}

// MeasureLag makes room for samples of lag.
func (m *Meter) MeasureLag() { m.lags, m.sleeps.exact = new(histogram), true }

// SampleLag ends a stretch between two polls, whose latest timer was late by late.
// MeasureLag must have been called.
func (m *Meter) SampleLag(late time.Duration) {
	now := m.now()
	m.lags.Add(max(late, m.sincePoll(now)))
	m.lastPoll = now
}

// ResetLag forgets the samples.
func (m *Meter) ResetLag() {
	if m.lags != nil {
		*m.lags = histogram{}
	}
}

// Read returns the totals, and has every sleep timed from now on. A stretch that is not
// yet timed is taken to be what the loop is doing now, which asleep says.
func (m *Meter) Read(asleep bool) Reading {
	m.sleeps.exact, m.sleeps.skip = true, 0
	if m.activity == untimed {
		m.activity = Busy
		if asleep {
			m.activity = idle
		}
	}
	spent, now := m.spent, m.now()
	spent[m.activity] += now - m.since
	r := Reading{Idle: spent[idle], Busy: spent[Busy]}
	if h := m.lags; h != nil {
		r.Lag = Lag{Count: h.Count(), P50: h.Quantile(0.5), P99: h.Quantile(0.99), Max: max(h.Max(), m.sincePoll(now))}
	}
	return r
}

func (m *Meter) now() time.Duration {
	if m.fakeNow != nil {
		return *m.fakeNow
	}
	return time.Since(m.origin)
}

func (m *Meter) beginTimedSleep() {
	s := &m.sleeps
	wholeCycleTimed := m.activity == Busy
	m.Switch(idle)
	s.streak = min(s.streak+1, sampleAfter)
	if s.cycle() > fastOccasion {
		s.streak = 0
	}
	if wholeCycleTimed && s.streak == sampleAfter && !s.exact {
		m.activity, s.skip = untimed, untimedCycles-1
	}
}

// sincePoll returns how long the loop has been awake without polling.
func (m *Meter) sincePoll(now time.Duration) time.Duration {
	if m.activity != Busy {
		return 0
	}
	return now - max(m.since, m.lastPoll)
}
