package queue

import (
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"weak"
)

func TestFIFOAgreesWithASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	sizes := []int{1, 2, chunkLen - 1, chunkLen, chunkLen + 1, 3 * chunkLen}
	var q FIFO[int]
	var want []int
	for range 1000 {
		for range sizes[rng.IntN(len(sizes))] {
			want = append(want, rng.Int())
			q.Push(want[len(want)-1])
		}
		for range min(len(want), sizes[rng.IntN(len(sizes))]*rng.IntN(4)) {
			if got := q.Pop(); got != want[0] {
				t.Fatalf("popped %d, want %d", got, want[0])
			}
			want = want[1:]
		}
		if q.Len() != len(want) || !slices.Equal(slices.Collect(q.All()), want) {
			t.Fatalf("the queue's %d items differ from the slice's %d", q.Len(), len(want))
		}
		for range q.All() {
			break // the runtime panics if All goes on
		}
	}
}

func TestFIFOReusesChunksAndLetsACollectionFreeABurst(t *testing.T) {
	var q FIFO[int]
	cycle := func(chunks int) float64 {
		return testing.AllocsPerRun(3, func() {
			for i := range chunks * chunkLen {
				q.Push(i)
			}
			for q.Len() > 0 {
				q.Pop()
			}
		})
	}
	const kept, burst = maxSpare + 1, 10 * maxSpare
	if got := cycle(kept); got != 0 {
		t.Errorf("a small burst allocated %v chunks", got)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	if got := cycle(burst); got >= maxSpare {
		t.Errorf("a repeated burst allocated %v chunks", got)
	}
	runtime.GC()
	for _, chain := range q.surplus {
		if chain.Value() != nil {
			t.Fatal("a collection left some of the burst's chunks")
		}
	}
	if len(q.surplus) == 0 || q.spares > maxSpare {
		t.Errorf("the queue keeps %d chunks for good, and %d chains until a collection", q.spares, len(q.surplus))
	}
}

func TestFIFOForgetsWhatItPopped(t *testing.T) {
	var q FIFO[*[64]byte]
	q.Push(new([64]byte))
	popped := weak.Make(q.Pop())
	runtime.GC()
	if popped.Value() != nil {
		t.Error("the item is still reachable")
	}
	runtime.KeepAlive(&q)
}
