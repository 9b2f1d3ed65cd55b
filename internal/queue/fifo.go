// Package queue holds the containers that the loop's queues are made of.
// None is safe for concurrent use.
package queue

import (
	"iter"
	"weak"
)

const (
	chunkLen = 255 // with the link, a chunk of two-word items fills 4 KiB
	maxSpare = 16  // chunks kept for good
)

type chunk[T any] struct {
	items [chunkLen]T
	next  *chunk[T]
}

// FIFO is a first-in, first-out queue. It grows without copying and gives
// memory back as it drains. The zero value is empty.
type FIFO[T any] struct {
	head, tail  *chunk[T]
	read, write int // positions in head and in tail
	n           int
	spare       *chunk[T]
	spares      int
	// The rest of a burst, in chains of maxSpare. The next burst reuses them unless
	// a collection comes first, which frees them.
	surplus []weak.Pointer[chunk[T]]
}

// Len returns the number of items.
func (q *FIFO[T]) Len() int { return q.n }

// Push adds v at the back.
func (q *FIFO[T]) Push(v T) {
	if q.tail == nil || q.write == chunkLen {
		q.grow()
	}
	q.tail.items[q.write] = v
	q.write++
	q.n++
}

// Pop removes the front item. The queue must not be empty.
func (q *FIFO[T]) Pop() T {
	var zero T
	v := q.head.items[q.read]
	q.head.items[q.read] = zero
	q.read++
	q.n--
	if q.n == 0 {
		q.read, q.write = 0, 0
	} else if q.read == chunkLen {
		q.retireHead()
	}
	return v
}

// All yields the items from front to back. The queue must not change meanwhile.
func (q *FIFO[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		c, i := q.head, q.read
		for range q.n {
			if i == chunkLen {
				c, i = c.next, 0
			}
			if !yield(c.items[i]) {
				return
			}
			i++
		}
	}
}

func (q *FIFO[T]) grow() {
	for last := len(q.surplus) - 1; q.spare == nil && last >= 0; last-- {
		if chain := q.surplus[last].Value(); chain != nil {
			q.spare, q.spares = chain, maxSpare
		}
		q.surplus = q.surplus[:last]
	}
	c := q.spare
	if c == nil {
		c = new(chunk[T])
	} else {
		q.spare = c.next
		*c = chunk[T]{} // fetches it from its last reader's cache in one sweep, not item by item
		q.spares--
	}
	if q.tail == nil {
		q.head = c
	} else {
		q.tail.next = c
	}
	q.tail, q.write = c, 0
}

func (q *FIFO[T]) retireHead() {
	c := q.head
	q.head, q.read = c.next, 0
	if q.spares == maxSpare {
		q.surplus = append(q.surplus, weak.Make(q.spare))
		q.spare, q.spares = nil, 0
	}
	q.spare, c.next = c, q.spare
	q.spares++
}
