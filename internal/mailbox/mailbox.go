// Package mailbox is the one door into a loop from other goroutines: the pending queue,
// the holds that promise more, and the protocol by which the loop sleeps and is woken.
package mailbox

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/meter"
	"github.com/evloop/evloop/internal/queue"
)

// cacheLinePad is as long as a cache line of any common processor.
type cacheLinePad [128]byte

// Mailbox has many senders and one receiver. Senders add to the inbox; the receiver
// swaps it with its batch and works through that without the lock, so an item may send.
// A method is for any goroutine unless it says that it is the receiver's.
type Mailbox[T any] struct {
	_ cacheLinePad // the senders' part comes first, since even a nil check reads the first line

	mu          backoff.Mutex
	inbox       queue.FIFO[T]
	inboxPosts  int
	inboxUrgent []T
	postsTaken  int // batchPosts when last read: a bound that spares senders the receiver's cache line
	sleeper     sleeper
	closed      bool
	config      Config
	holds       queue.List[uintptr]

	// The statistics share the lock, which is held anyway whenever they change.
	meter  meter.Meter
	counts Counts
	taken  uint64

	_ cacheLinePad // the receiver writes what follows

	batch       queue.FIFO[T]
	batchUrgent []T
	batchPosts  atomic.Int64 // posts in batch that have not begun
	holdCount   atomic.Int64
	filled      atomic.Bool // inbox is not empty
	urgent      atomic.Bool // Urgent may have something to return
	bell        chan struct{}
}

// Config is what a mailbox needs to know of its receiver.
type Config struct {
	MaxPosts           int
	ErrFull, ErrClosed error  // what Post refuses with
	WakePoller         func() // ends a sleep that began with BeginPoll, from any goroutine
}

// Init comes before any other method.
func (m *Mailbox[T]) Init(config Config) {
	m.config = config
	m.bell = make(chan struct{}, 1)
	m.meter.Init(time.Now())
}

// Send queues an item that counts against no limit, even if the mailbox is closed.
func (m *Mailbox[T]) Send(item T) {
	m.mu.Lock()
	m.pushAndUnlock(item)
}

// SendIfOpen is Send for an item that closing makes needless.
func (m *Mailbox[T]) SendIfOpen(item T) {
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return
	}
	m.pushAndUnlock(item)
}

// SendUrgent is SendIfOpen for an item that Urgent also returns, ahead of its turn. The
// receiver may therefore get it twice.
func (m *Mailbox[T]) SendUrgent(item T) {
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return
	}
	m.inboxUrgent = append(m.inboxUrgent, item)
	m.urgent.Store(true)
	m.pushAndUnlock(item)
}

// Post queues an item that counts against the limit until the receiver calls BeginPost.
func (m *Mailbox[T]) Post(item T) error {
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return m.config.ErrClosed
	}
	room := m.config.MaxPosts - m.inboxPosts
	if m.postsTaken >= room {
		m.postsTaken = int(m.batchPosts.Load())
	}
	if m.postsTaken >= room {
		m.mu.Unlock()
		return m.config.ErrFull
	}
	m.inboxPosts++
	if m.inbox.Len() == 0 {
		m.pushAndUnlock(item)
		return nil
	}
	m.inbox.Push(item) // in a flood, one more call under the lock would cost a tenth
	m.mu.Unlock()
	return nil
}

// Hold records that the code at pc may still post, until release or Close.
func (m *Mailbox[T]) Hold(pc uintptr) (release func()) {
	hold := &queue.Node[uintptr]{Value: pc}
	m.mu.Lock()
	if !m.closed {
		m.holds.PushBack(hold)
		m.holdCount.Add(1)
	}
	m.mu.Unlock()
	return func() {
		m.mu.Lock()
		if m.holds.Has(hold) {
			m.holds.Remove(hold)
			m.holdCount.Add(-1)
		}
		m.unlockAndWake()
	}
}

// Held reports whether there is a hold. Holders post and then release, so ask this
// before Waiting.
func (m *Mailbox[T]) Held() bool { return m.holdCount.Load() > 0 }

// Close drops the holds and refuses posts from now on. What is queued stays.
func (m *Mailbox[T]) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	for m.holds.Len() > 0 {
		m.holds.Remove(m.holds.Front())
	}
	m.holdCount.Store(0)
}

// Waiting reports whether anything is queued. It is the receiver's.
func (m *Mailbox[T]) Waiting() bool { return m.filled.Load() || m.batch.Len() > 0 }

// Len returns how many items are queued. It is the receiver's.
func (m *Mailbox[T]) Len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.batch.Len() + m.inbox.Len()
}

// Contents returns the holds' code addresses and the queued items, oldest first. It is
// the receiver's.
func (m *Mailbox[T]) Contents() (holds []uintptr, items []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(m.holds.All()), slices.AppendSeq(slices.Collect(m.batch.All()), m.inbox.All())
}

// Batch returns the items for the receiver to pop.
func (m *Mailbox[T]) Batch() *queue.FIFO[T] { return &m.batch }

// Refill moves the inbox to the batch, which the receiver has emptied, and publishes counts.
func (m *Mailbox[T]) Refill(counts Counts) {
	m.mu.Lock()
	m.batch, m.inbox = m.inbox, m.batch
	m.batchUrgent, m.inboxUrgent = m.inboxUrgent, nil
	m.postsTaken, m.inboxPosts = m.inboxPosts, 0
	m.batchPosts.Store(int64(m.postsTaken))
	m.filled.Store(false)
	m.taken += uint64(m.batch.Len())
	m.counts = counts
	m.mu.Unlock()
}

// Urgent returns, once, the urgent items of the batch and the inbox. It is the receiver's.
func (m *Mailbox[T]) Urgent() []T {
	if !m.urgent.Load() { // in a flood, the lock is hard to get
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.urgent.Store(false)
	items := slices.Concat(m.batchUrgent, m.inboxUrgent)
	m.batchUrgent, m.inboxUrgent = nil, nil
	return items
}

// BeginPost gives up the place of a post that the receiver has popped.
func (m *Mailbox[T]) BeginPost() { m.batchPosts.Add(-1) }

func (m *Mailbox[T]) pushAndUnlock(item T) {
	m.inbox.Push(item)
	if m.inbox.Len() > 1 { // the first has woken the receiver
		m.mu.Unlock()
		return
	}
	m.filled.Store(true)
	m.unlockAndWake()
}
