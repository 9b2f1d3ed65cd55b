// Package meter is the bookkeeping behind a loop's statistics: busy and idle time, lag,
// and counts of handles. Times are durations since an origin that the caller chooses.
package meter

import "time"

// Activity is what a loop is doing.
type Activity uint8

// The activities.
const (
	Stopped Activity = iota
	Busy
	Idle
	activities
)

// Meter adds up the time spent in each activity. The zero value is stopped. It is not
// safe for concurrent use.
type Meter struct {
	activity Activity
	since    time.Duration
	spent    [activities]time.Duration // before since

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

// Activity returns the activity in progress.
func (m *Meter) Activity() Activity { return m.activity }

// Switch ends the activity in progress and begins next.
func (m *Meter) Switch(next Activity, now time.Duration) {
	m.spent[m.activity] += now - m.since
	m.activity, m.since = next, now
}

// MeasureLag makes room for samples of lag.
func (m *Meter) MeasureLag() { m.lags = new(histogram) }

// SampleLag ends a stretch between two polls, whose latest timer was late by late.
// MeasureLag must have been called.
func (m *Meter) SampleLag(late, now time.Duration) {
	m.lags.Add(max(late, m.sincePoll(now)))
	m.lastPoll = now
}

// ResetLag forgets the samples.
func (m *Meter) ResetLag() {
	if m.lags != nil {
		*m.lags = histogram{}
	}
}

// Read returns the totals as of now.
func (m *Meter) Read(now time.Duration) Reading {
	spent := m.spent
	spent[m.activity] += now - m.since
	r := Reading{Idle: spent[Idle], Busy: spent[Busy]}
	if h := m.lags; h != nil {
		r.Lag = Lag{Count: h.Count(), P50: h.Quantile(0.5), P99: h.Quantile(0.99), Max: max(h.Max(), m.sincePoll(now))}
	}
	return r
}

// sincePoll returns how long the loop has been awake without polling.
func (m *Meter) sincePoll(now time.Duration) time.Duration {
	if m.activity != Busy {
		return 0
	}
	return now - max(m.since, m.lastPoll)
}
