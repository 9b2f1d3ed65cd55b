// Package outq is a stream's output queue: bytes, with marks between them for what
// must happen at a certain point of the output.
package outq

import "github.com/evloop/evloop/internal/buffer"

// Queue holds bytes and marks of type M in the order they were added. The zero value is
// empty, and a queue that has never had a mark allocates nothing for them.
type Queue[M any] struct {
	bytes buffer.Queue
	marks *markList[M]
}

type markList[M any] struct {
	head, tail *node[M]
	barrier    *node[M] // the first
	barriers   int
	spare      *node[M] // lets a producer that flushes each chunk run without allocating
	discarded  int64    // since the list was made; places count from there
}

type node[M any] struct {
	mark    M
	place   int64
	barrier bool
	next    *node[M]
}

// Len returns the number of bytes.
func (q *Queue[M]) Len() int { return q.bytes.Len() }

// HasMarks reports whether there is a mark of either sort.
func (q *Queue[M]) HasMarks() bool { return q.marks != nil && q.marks.head != nil }

// Barriers returns the number of barriers.
func (q *Queue[M]) Barriers() int {
	if q.marks == nil {
		return 0
	}
	return q.marks.barriers
}

// TryAppend adds a copy of data if that needs no new memory.
func (q *Queue[M]) TryAppend(data []byte) bool { return q.bytes.TryAppend(data) }

// Append adds a copy of data.
func (q *Queue[M]) Append(pool *buffer.Pool, data []byte) { q.bytes.Append(pool, data) }

// AddMark adds a mark that later bytes may leave together with earlier ones.
func (q *Queue[M]) AddMark(mark M) { q.add(mark) }

// AddBarrier adds a mark that holds later bytes back until it is popped.
func (q *Queue[M]) AddBarrier(mark M) {
	n := q.add(mark)
	n.barrier = true
	q.marks.barriers++
	if q.marks.barrier == nil {
		q.marks.barrier = n
	}
}

func (q *Queue[M]) add(mark M) *node[M] {
	if q.marks == nil {
		q.marks = new(markList[M])
	}
	m := q.marks
	n := m.spare
	m.spare = nil
	if n == nil {
		n = new(node[M])
	}
	*n = node[M]{mark: mark, place: m.discarded + int64(q.Len())}
	if m.head == nil {
		m.head = n
	} else {
		m.tail.next = n
	}
	m.tail = n
	return n
}

// Peek appends to vec, as far as its capacity allows, the bytes before the first
// barrier. It reports whether bytes added now could follow them at once.
func (q *Queue[M]) Peek(vec [][]byte) (_ [][]byte, all bool) {
	vec, all = q.bytes.Peek(vec)
	if q.Barriers() == 0 {
		return vec, all
	}
	left := int(q.marks.barrier.place - q.marks.discarded)
	n := 0
	for ; n < len(vec) && left > 0; n++ {
		vec[n] = vec[n][:min(len(vec[n]), left)]
		left -= len(vec[n])
	}
	clear(vec[n:])
	return vec[:n], false
}

// Discard drops the first n bytes.
func (q *Queue[M]) Discard(pool *buffer.Pool, n int) {
	q.bytes.Discard(pool, n)
	if q.marks != nil {
		q.marks.discarded += int64(n)
	}
}

// Reached returns the first mark if no byte is left before it.
func (q *Queue[M]) Reached() (mark M, ok bool) {
	if !q.HasMarks() || q.marks.head.place > q.marks.discarded {
		return mark, false
	}
	return q.marks.head.mark, true
}

// Pop removes the first mark, and reports whether it was a barrier.
func (q *Queue[M]) Pop() (barrier bool) {
	m := q.marks
	n := m.head
	m.head, barrier = n.next, n.barrier
	if barrier {
		m.barriers--
		m.barrier = m.firstBarrier()
	}
	*n = node[M]{}
	m.spare = n
	return barrier
}

func (m *markList[M]) firstBarrier() *node[M] {
	if m.barriers == 0 {
		return nil
	}
	n := m.head
	for !n.barrier {
		n = n.next
	}
	return n
}
