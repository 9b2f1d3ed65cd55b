package meter

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQuantilesMatchASortedList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h histogram
	all := []time.Duration{0, math.MaxInt64}
	for len(all) < 1024 {
		all = append(all, time.Duration(random.Int64()>>random.IntN(63)))
	}
	for _, d := range all {
		h.Add(d)
	}
	slices.Sort(all)
	for i, want := range all {
		q := float64(i+1) / float64(len(all))
		if got := h.Quantile(q); got < want || got-want > want/32 {
			t.Errorf("Quantile(%v) = %d, want %d or up to 1/32 more", q, got, want)
		}
	}
	if h.Count() != 1024 || h.Max() != math.MaxInt64 {
		t.Errorf("Count = %d, Max = %d", h.Count(), h.Max())
	}
}

func TestEmptyAndNegativeReadZero(t *testing.T) {
	var h histogram
	for range 2 {
		if h.Quantile(0.5) != 0 || h.Max() != 0 {
			t.Errorf("with %d samples: median %v, max %v", h.Count(), h.Quantile(0.5), h.Max())
		}
		h.Add(-time.Second)
	}
}
