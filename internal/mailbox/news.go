package mailbox

import (
	"sync"
	"sync/atomic"

	"github.com/evloop/evloop/internal/queue"
)

// News is a second queue for a mailbox's receiver, of items that are worth waking it for
// but are not owed a turn. The zero value is empty.
type News[T any] struct {
	waiting atomic.Bool
	mu      sync.Mutex
	inbox   queue.FIFO[T]
	batch   queue.FIFO[T]
}

// Add queues item, from any goroutine, and reports whether the receiver must be woken.
func (n *News[T]) Add(item T) (wake bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.inbox.Push(item)
	return !n.waiting.Swap(true)
}

// Waiting reports whether Deliver has anything to do.
func (n *News[T]) Waiting() bool { return n.waiting.Load() }

// Deliver gives fn the items that were queued when it began, or those that a panic in fn
// left. It is the receiver's.
func (n *News[T]) Deliver(fn func(T)) {
	if n.batch.Len() == 0 {
		n.mu.Lock()
		n.batch, n.inbox = n.inbox, n.batch
		n.mu.Unlock()
	}
	for n.batch.Len() > 0 {
		fn(n.batch.Pop())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.waiting.Store(n.inbox.Len() > 0)
}
