package queue

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestListAgreesWithASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var nodes [6]Node[int]
	var l List[int]
	var want []int
	for range 5000 {
		v := rng.IntN(len(nodes))
		node, at := &nodes[v], slices.Index(want, v)
		node.Value = v
		switch {
		case l.Has(node) != (at >= 0):
			t.Fatalf("Has(%d) is %v in %v", v, l.Has(node), want)
		case at >= 0:
			l.Remove(node)
			want = slices.Delete(want, at, at+1)
		case rng.IntN(2) == 0:
			l.PushFront(node)
			want = slices.Insert(want, 0, v)
		default:
			l.PushBack(node)
			want = append(want, v)
		}
		var walked []int
		for n := l.Front(); n != nil; n = n.Next() {
			walked = append(walked, n.Value)
		}
		if l.Len() != len(want) || !slices.Equal(walked, want) {
			t.Fatalf("got %v of length %d, want %v", walked, l.Len(), want)
		}
	}
}

func TestListCanLoseTheNodeBeingVisited(t *testing.T) {
	var nodes [4]Node[int]
	var l List[int]
	for i := range nodes {
		nodes[i].Value = i
		l.PushBack(&nodes[i])
	}
	for v := range l.All() {
		if v == 2 {
			break
		}
		l.Remove(&nodes[v])
	}
	if got := slices.Collect(l.All()); !slices.Equal(got, []int{2, 3}) {
		t.Errorf("%v is left, want [2 3]", got)
	}
}
