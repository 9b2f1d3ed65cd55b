// Package buffer holds the bytes that streams have not yet sent or consumed. Memory
// is borrowed from a Pool only while there are bytes, so an idle stream has none.
package buffer

import (
	"math/bits"
	"sync"
)

const (
	minShift = 9  // the smallest block is 512 bytes
	maxShift = 17 // larger blocks are not pooled

	maxLast    = 2 << 10
	queueBlock = 64 << 10
)

// Block is a contiguous run of bytes. Nil is empty.
type Block struct {
	buf  []byte
	off  int
	next *Block
}

// Bytes returns the contents.
func (b *Block) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.buf[b.off:]
}

// Pool recycles blocks. The garbage collector empties it after a burst.
type Pool struct {
	last  *Block // if small. Request and reply reuse it at a fraction of a sync.Pool's cost.
	sizes [maxShift - minShift + 1]sync.Pool
}

func (p *Pool) get(n int) *Block {
	if b := p.last; b != nil && n <= cap(b.buf) {
		p.last = nil
		return b
	}
	shift := max(bits.Len(uint(n-1)), minShift)
	if shift > maxShift {
		return &Block{buf: make([]byte, 0, n)}
	}
	if b, ok := p.sizes[shift-minShift].Get().(*Block); ok {
		return b
	}
	return &Block{buf: make([]byte, 0, 1<<shift)}
}

// Free takes back b, which may be nil.
func (p *Pool) Free(b *Block) {
	if b == nil || cap(b.buf) > 1<<maxShift {
		return
	}
	b.buf, b.off, b.next = b.buf[:0], 0, nil
	if cap(b.buf) <= maxLast {
		if b, p.last = p.last, b; b == nil {
			return
		}
	}
	p.sizes[bits.Len(uint(cap(b.buf)-1))-minShift].Put(b)
}

// Append adds data to b and returns the block to use from now on. The time it takes
// is proportional to len(data), amortised.
func (p *Pool) Append(b *Block, data []byte) *Block {
	if len(data) == 0 {
		return b
	}
	if b == nil || len(data) > cap(b.buf)-len(b.buf) {
		have := len(b.Bytes())
		b = p.move(b, max(have+len(data), 2*have))
	}
	b.buf = append(b.buf, data...)
	return b
}

// Prepend puts data in front of b and returns the block to use from now on. The time it
// takes is proportional to len(data), amortised.
func (p *Pool) Prepend(b *Block, data []byte) *Block {
	if b == nil {
		return p.Append(nil, data)
	}
	if len(data) > b.off {
		have := b.Bytes()
		room := len(data) + len(have)/2
		to := p.get(room + len(have))
		to.buf, to.off = append(to.buf[:room], have...), room
		p.Free(b)
		b = to
	}
	b.off -= len(data)
	copy(b.buf[b.off:], data)
	return b
}

// Consume drops the first n bytes of b and returns the block to use from now on.
func (p *Pool) Consume(b *Block, n int) *Block {
	b.off += n
	switch left := len(b.Bytes()); {
	case left == 0:
		p.Free(b)
		return nil
	case cap(b.buf) > 8*max(left, 1<<minShift): // a few bytes must not pin a large block
		return p.move(b, left)
	}
	return b
}

func (p *Pool) move(b *Block, size int) *Block {
	to := p.get(size)
	to.buf = append(to.buf, b.Bytes()...)
	p.Free(b)
	return to
}

// Queue is a first-in, first-out queue of bytes. The zero value is empty.
type Queue struct {
	head, tail *Block
	n          int
}

// Len returns the number of bytes.
func (q *Queue) Len() int { return q.n }

// TryAppend adds a copy of data if the last block has room for it.
func (q *Queue) TryAppend(data []byte) bool {
	t := q.tail
	if t == nil || len(data) > cap(t.buf)-len(t.buf) {
		return false
	}
	t.buf = append(t.buf, data...)
	q.n += len(data)
	return true
}

// Append adds a copy of data.
func (q *Queue) Append(p *Pool, data []byte) {
	if q.TryAppend(data) {
		return
	}
	q.n += len(data)
	if q.head == q.tail && q.n <= queueBlock { // one block makes the cheapest system call
		q.head = p.Append(q.head, data)
		q.tail = q.head
		return
	}
	for len(data) > 0 {
		if q.tail == nil {
			q.head = p.get(queueBlock)
			q.tail = q.head
		} else if len(q.tail.buf) == cap(q.tail.buf) {
			q.tail.next = p.get(queueBlock)
			q.tail = q.tail.next
		}
		n := min(len(data), cap(q.tail.buf)-len(q.tail.buf))
		q.tail.buf, data = append(q.tail.buf, data[:n]...), data[n:]
	}
}

// Peek appends the first blocks' bytes to vec, as far as its capacity allows, and
// reports whether that was all of them.
func (q *Queue) Peek(vec [][]byte) (_ [][]byte, all bool) {
	b := q.head
	for ; b != nil && len(vec) < cap(vec); b = b.next {
		vec = append(vec, b.Bytes())
	}
	return vec, b == nil
}

// Discard drops the first n bytes.
func (q *Queue) Discard(p *Pool, n int) {
	q.n -= n
	for n > 0 {
		b := q.head
		size := len(b.Bytes())
		if n < size {
			b.off += n
			return
		}
		n -= size
		if q.head = b.next; q.head == nil {
			q.tail = nil
		}
		p.Free(b)
	}
}
