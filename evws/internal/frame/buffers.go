package frame

import (
	"math/bits"
	"sync"
)

// Buffers lends memory in powers of two, so that a buffer is never more than twice
// what was asked for. What is given back and not used again goes to the garbage
// collector. It is for one goroutine at a time.
type Buffers struct {
	free [bits.UintSize]sync.Pool // of *Buffer, by the logarithm of the capacity
	lent int
}

// A Buffer is memory from Buffers. A nil one is empty.
type Buffer struct{ Bytes []byte }

const minBuffer = 256

// Lent returns the capacity of the buffers that have not been freed.
func (bs *Buffers) Lent() int { return bs.lent }

// Grow returns b, or a buffer that takes its place, with room for n more bytes.
func (bs *Buffers) Grow(b *Buffer, n int) *Buffer {
	var content []byte
	if b != nil {
		if n <= cap(b.Bytes)-len(b.Bytes) {
			return b
		}
		content = b.Bytes
	}
	class := sizeClass(max(len(content)+n, minBuffer))
	grown, ok := bs.free[class].Get().(*Buffer)
	if !ok {
		grown = &Buffer{make([]byte, 0, 1<<class)}
	}
	grown.Bytes = append(grown.Bytes[:0], content...)
	bs.lent += cap(grown.Bytes)
	bs.Free(b)
	return grown
}

// Append returns b, or a buffer that takes its place, with p at its end.
func (bs *Buffers) Append(b *Buffer, p []byte) *Buffer {
	b = bs.Grow(b, len(p))
	b.Bytes = append(b.Bytes, p...)
	return b
}

// Free takes b back.
func (bs *Buffers) Free(b *Buffer) {
	if b != nil {
		bs.lent -= cap(b.Bytes)
		bs.free[sizeClass(cap(b.Bytes))].Put(b)
	}
}

func sizeClass(n int) int { return bits.Len(uint(n - 1)) }
