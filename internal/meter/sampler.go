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

const (
	sampleAfter   = 4096
	untimedCycles = 64
)

// sleepSampler spares a loop that sleeps every microsecond, as between short jobs, two
// clock reads that would be a seventh of its work, for as long as nobody reads the meter.
type sleepSampler struct {
	exact  bool // somebody does
	streak int  // fast cycles of sleep and work in a row
	skip   int  // cycles still to pass untimed
	last   [activities]time.Duration
}

func (s *sleepSampler) cycle() time.Duration { return s.last[idle] + s.last[Busy] }

// apportion ends an untimed stretch of length d, and divides it as the last timed cycle was.
func (s *sleepSampler) apportion(d time.Duration) (asleep, awake time.Duration) {
	s.skip = 0
	if d > untimedCycles*fastOccasion { // there is no telling whether that was a sleep or a stall
		s.streak = 0
		return 0, 0
	}
	asleep = time.Duration(int64(d) * int64(s.last[idle]) / max(int64(s.cycle()), 1))
	return asleep, d - asleep
}
