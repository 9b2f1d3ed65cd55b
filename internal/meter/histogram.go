package meter

import (
	"math"
	"math/bits"
	"time"
)

// Each doubling of the duration is cut into 1<<subBits buckets.
const (
	subBits = 5
	buckets = (64 - subBits) << subBits
)

// histogram summarises any number of durations in fixed memory. The zero value is empty.
type histogram struct {
	counts [buckets]uint64
	total  uint64
	max    time.Duration
}

// Add records d. A negative d is 0.
func (h *histogram) Add(d time.Duration) {
	d = max(d, 0)
	shift := max(bits.Len64(uint64(d))-subBits-1, 0)
	h.counts[shift<<subBits+int(d>>shift)]++
	h.total++
	h.max = max(h.max, d)
}

// Count returns how many durations were recorded.
func (h *histogram) Count() uint64 { return h.total }

// Max returns the longest duration, exactly.
func (h *histogram) Max() time.Duration { return h.max }

// Quantile returns the duration that the fraction q of those recorded do not exceed,
// rounded up by at most 1/32. It is 0 for an empty histogram.
func (h *histogram) Quantile(q float64) time.Duration {
	rank := uint64(math.Ceil(q * float64(h.total)))
	var seen uint64
	for i, n := range &h.counts {
		if seen += n; seen >= rank {
			return min(upperBound(i), h.max)
		}
	}
	return h.max
}

func upperBound(bucket int) time.Duration {
	shift := max(bucket>>subBits-1, 0)
	return time.Duration(uint64(bucket-shift<<subBits+1)<<shift - 1)
}
