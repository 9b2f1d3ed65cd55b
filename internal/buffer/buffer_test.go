package buffer

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// randomRun returns up to 512 KiB of source, with small sizes as likely as large ones.
func randomRun(random *rand.Rand, source []byte) []byte {
	return source[random.IntN(1<<10):][:random.IntN(1<<random.IntN(20))]
}

func randomBytes() []byte {
	p := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func TestBlockAndQueueSharingAPoolKeepTheirBytes(t *testing.T) {
	random, source := rand.New(rand.NewPCG(1, 2)), randomBytes()
	var (
		pool  Pool
		block *Block
		queue Queue
		want  []byte
	)
	for step := range 3000 {
		if random.IntN(2) == 0 {
			data := randomRun(random, source)
			want, block = append(want, data...), pool.Append(block, data)
			queue.Append(&pool, data)
		} else if block != nil {
			n := min(random.IntN(2*len(want)), len(want))
			want, block = want[n:], pool.Consume(block, n)
			queue.Discard(&pool, n)
		}
		if !bytes.Equal(block.Bytes(), want) || (block == nil) != (len(want) == 0) {
			t.Fatalf("step %d: the block is wrong", step)
		}
		vec, all := queue.Peek(make([][]byte, 0, 1+random.IntN(8)))
		rest := want
		for _, p := range vec {
			var found bool
			if rest, found = bytes.CutPrefix(rest, p); !found || len(p) == 0 {
				t.Fatalf("step %d: the queue has a wrong or empty block", step)
			}
		}
		if queue.Len() != len(want) || all != (len(rest) == 0) {
			t.Fatalf("step %d: Len is %d of %d, and all is %v with %d unseen", step, queue.Len(), len(want), all, len(rest))
		}
	}
}

func TestBlockCopiesEachByteOnlyAFewTimes(t *testing.T) {
	const total, piece = 4 << 20, 256
	for name, consumed := range map[string]int{"growing": 0, "sliding": piece} {
		var pool Pool
		block, copied := pool.Append(nil, make([]byte, 1<<20)), 0
		for range total / piece {
			before, size := block, len(block.Bytes())
			if block = pool.Consume(pool.Append(block, make([]byte, piece)), consumed); block != before {
				copied += size
			}
		}
		if copied > 3*total {
			t.Errorf("%s: %d bytes were copied to append %d", name, copied, total)
		}
	}
}

func TestFewBytesDoNotPinALargeBlock(t *testing.T) {
	var pool Pool
	block := pool.Consume(pool.Append(nil, make([]byte, 1<<20)), 1<<20-3)
	if cap(block.buf) > 1<<minShift {
		t.Errorf("3 bytes hold %d", cap(block.buf))
	}
}

func TestPrependKeepsOrderAndSeldomMoves(t *testing.T) {
	source := randomBytes()
	var pool Pool
	var block *Block
	moves := 0
	for end := len(source); end > 0; end -= 16 {
		before := block
		block = pool.Prepend(block, source[end-16:end])
		if block != before {
			moves++
		}
	}
	if !bytes.Equal(block.Bytes(), source) || moves > 40 {
		t.Errorf("%d bytes after %d moves, or wrong ones", len(block.Bytes()), moves)
	}
}
