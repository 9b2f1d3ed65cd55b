package evloop

import (
	"time"

	"github.com/evloop/evloop/internal/histogram"
)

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

// lagRecord is part of the meter, and under its lock.
type lagRecord struct {
	samples  histogram.Histogram
	lastPoll instant
}

// ResetLag forgets the samples behind [Stats.Lag], so that it describes the time from
// now on. Any goroutine may call it.
func (l *Loop) ResetLag() {
	q := &l.pending
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.meter.lags; r != nil {
		r.samples = histogram.Histogram{}
	}
}

// sampleLag ends a stretch between polls, whose latest timer was late by late.
func (l *Loop) sampleLag(late time.Duration) {
	q := &l.pending
	q.mu.Lock()
	defer q.mu.Unlock()
	m, now := &q.meter, l.clock.real()
	m.lags.samples.Add(max(late, m.sincePoll(now)))
	m.lags.lastPoll = now
}

// sincePoll returns how long the loop has been awake without polling.
func (m *meter) sincePoll(now instant) time.Duration {
	if m.activity != activityBusy {
		return 0
	}
	return time.Duration(now - max(m.since, m.lags.lastPoll))
}

func (m *meter) lag(now instant) Lag {
	if m.lags == nil {
		return Lag{}
	}
	h := &m.lags.samples
	return Lag{Count: h.Count(), P50: h.Quantile(0.5), P99: h.Quantile(0.99), Max: max(h.Max(), m.sincePoll(now))}
}
