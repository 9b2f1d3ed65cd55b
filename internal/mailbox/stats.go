package mailbox

import (
	"time"

	"github.com/evloop/evloop/internal/meter"
)

// Counts are figures that the receiver keeps in plain fields. It publishes them by
// handing them to the methods that take the lock anyway.
type Counts struct {
	Ticks, Events        uint64
	Requests, Immediates int
}

// Stats is a snapshot of a mailbox and its receiver.
type Stats struct {
	Counts
	meter.Reading
	Taken  uint64 // items that have been moved into a batch
	Holds  int
	Posts  int // that have not begun
	Others int // items in the inbox that are not posts
}

// Stats returns a snapshot, without waking the receiver.
func (m *Mailbox[T]) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{
		Counts:  m.counts,
		Reading: m.meter.Read(m.sleeper != awake),
		Taken:   m.taken,
		Holds:   m.holds.Len(),
		Posts:   m.inboxPosts + int(m.batchPosts.Load()),
		Others:  m.inbox.Len() - m.inboxPosts,
	}
}

// TryPublish makes counts what Stats returns, unless the lock is taken. Waiting for it
// would slow the receiver most when it is behind a flood.
func (m *Mailbox[T]) TryPublish(counts Counts) {
	locked := m.mu.TryLock()
	if locked {
		m.counts = counts
		m.mu.Unlock()
	}
}

// SetActivity marks the beginning or the end of a run, and publishes counts.
func (m *Mailbox[T]) SetActivity(next meter.Activity, counts Counts) {
	m.mu.Lock()
	m.counts = counts
	m.meter.Switch(next)
	m.mu.Unlock()
}

// MeasureLag is [meter.Meter.MeasureLag]. It comes before any other goroutine has the mailbox.
func (m *Mailbox[T]) MeasureLag() { m.meter.MeasureLag() }

// SampleLag is [meter.Meter.SampleLag].
func (m *Mailbox[T]) SampleLag(late time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.meter.SampleLag(late)
}

// ResetLag is [meter.Meter.ResetLag].
func (m *Mailbox[T]) ResetLag() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.meter.ResetLag()
}
