package outq

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/evloop/evloop/internal/buffer"
)

type placed struct {
	after   int // bytes
	barrier bool
}

func TestBytesAndMarksLeaveInOrderAndBarriersHold(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 0))
		var pool buffer.Pool
		var q Queue[placed]
		var added, taken []byte
		var marks []placed
		take := func() {
			vec, all := q.Peek(make([][]byte, 0, 2))
			front := bytes.Join(vec, nil)
			if all != (len(front) == q.Len() && q.Barriers() == 0) {
				t.Fatalf("seed %d: all is %v with %d of %d bytes", seed, all, len(front), q.Len())
			}
			front = front[:r.IntN(len(front)+1)]
			taken = append(taken, front...)
			q.Discard(&pool, len(front))
			for m, ok := q.Reached(); ok; m, ok = q.Reached() {
				if m != marks[0] || len(taken) < m.after || m.barrier && len(taken) > m.after || q.Pop() != m.barrier {
					t.Fatalf("seed %d: reached %+v after %d bytes, want %+v", seed, m, len(taken), marks[0])
				}
				marks = marks[1:]
			}
		}
		for range 100 {
			m := placed{len(added), r.IntN(2) == 0}
			switch op := r.IntN(4); {
			case op == 0:
				take()
			case op > 1:
				p := bytes.Repeat([]byte{byte(r.Int())}, r.IntN(1<<r.IntN(17)))
				added = append(added, p...)
				q.Append(&pool, p)
			case m.barrier:
				marks = append(marks, m)
				q.AddBarrier(m)
			default:
				marks = append(marks, m)
				q.AddMark(m)
			}
		}
		for q.Len() > 0 || q.HasMarks() {
			take()
		}
		if !bytes.Equal(added, taken) || len(marks) > 0 {
			t.Errorf("seed %d: took %d of %d bytes, and %d marks are left", seed, len(taken), len(added), len(marks))
		}
	}
}
