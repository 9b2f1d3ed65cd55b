package transport

import (
	"math/bits"
	"sync"
)

const (
	minChunkShift = 9
	maxChunkShift = 18
)

// A chunk is the memory of one read or write. Unlike a stream's blocks, chunks pass
// between goroutines.
type chunk struct {
	buf  []byte // all of it
	data []byte // the part that is in use
	next *chunk
}

var chunkPools [maxChunkShift - minChunkShift + 1]sync.Pool

func chunkClass(size int) int { return max(bits.Len(uint(size-1)), minChunkShift) - minChunkShift }

// newChunk returns an empty chunk with room for size bytes or more.
func newChunk(size int) *chunk {
	class := chunkClass(size)
	k, ok := chunkPools[class].Get().(*chunk)
	if !ok {
		k = &chunk{buf: make([]byte, 1<<(class+minChunkShift))}
	}
	k.data, k.next = k.buf[:0], nil
	return k
}

func (k *chunk) free() { chunkPools[chunkClass(len(k.buf))].Put(k) }
