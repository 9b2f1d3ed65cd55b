package meter

import "time"

// MaxStride is the most occasions that one sample of a [Sampler] stands for.
const MaxStride = 256

const (
	fastOccasion = 20 * time.Microsecond
	exactStreak  = 16 // a short burst is measured in full
)

// Sampler thins out a measurement while its occasions come so fast that it would slow them.
type Sampler struct {
	skip   int
	streak int // samples in a row that came fast
	last   time.Duration
}

// Skip returns how many occasions to let pass between samples.
func (s *Sampler) Skip() int { return s.skip }

// Sampled notes a sample taken at now.
func (s *Sampler) Sampled(now time.Duration) {
	switch {
	case now-s.last > fastOccasion*time.Duration(s.skip+1):
		s.skip, s.streak = 0, 0
	case s.streak < exactStreak:
		s.streak++
	default:
		s.skip = min(2*s.skip+1, MaxStride-1)
	}
	s.last = now
}
