package queue_test

import (
	"math/rand/v2"
	"testing"

	"github.com/evloop/evloop/internal/queue"
)

func TestRingKeepsOrderAsItWrapsAndGrows(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var r queue.Ring[int]
	pushed, popped := 0, 0
	for range 5000 {
		if pushed == popped || rng.IntN(100) < 55 {
			r.Push(pushed)
			pushed++
		} else {
			got := r.Pop()
			if got != popped {
				t.Fatalf("got %d, want %d", got, popped)
			}
			popped++
		}
		if r.Len() != pushed-popped {
			t.Fatalf("the length is %d, want %d", r.Len(), pushed-popped)
		}
	}
}
