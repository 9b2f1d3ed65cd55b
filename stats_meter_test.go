package evloop

import (
	"testing"
	"time"
)

// meterScript plays a loop's sleeps to a meter, on a clock of its own.
type meterScript struct {
	meter
	now   instant
	reads int
}

func (s *meterScript) cycles(n int, idle, busy time.Duration) {
	for range n {
		if !s.sampler.skips() {
			s.beginSleep(s.now)
			s.reads++
		}
		if s.now = s.now.add(idle); s.activity == activityIdle {
			s.switchTo(activityBusy, s.now)
			s.reads++
		}
		s.now = s.now.add(busy)
	}
}

func (s *meterScript) wantTotals(t *testing.T, idle, busy, within time.Duration) {
	t.Helper()
	gotIdle, gotBusy := s.total(activityIdle, s.now), s.total(activityBusy, s.now)
	if (gotIdle-idle).Abs() > within || (gotBusy-busy).Abs() > within {
		t.Errorf("got %v idle and %v busy, want %v and %v", gotIdle, gotBusy, idle, busy)
	}
}

func TestRapidSleepsAreSampledAndStillAddUp(t *testing.T) {
	s := meterScript{meter: meter{activity: activityBusy}}
	const n = 1_000_000
	s.cycles(n, 300*time.Nanosecond, 100*time.Nanosecond)
	if s.reads > n/10 {
		t.Errorf("%d clock reads for %d sleeps", s.reads, n)
	}
	s.stopSampling(false)
	s.wantTotals(t, 300*time.Millisecond, 100*time.Millisecond, untimedCycles*400*time.Nanosecond)
}

func TestSleepsAreAllTimedOnceStatsWereRead(t *testing.T) {
	s := meterScript{meter: meter{activity: activityBusy}}
	s.stopSampling(false)
	s.cycles(10_000, 300*time.Nanosecond, 100*time.Nanosecond)
	s.cycles(1, 0, time.Second)
	s.cycles(1, 0, 0)
	s.wantTotals(t, 3*time.Millisecond, time.Second+time.Millisecond, 0)
}

func TestSamplingEndsWhenSleepsSlowDown(t *testing.T) {
	s := meterScript{meter: meter{activity: activityBusy}}
	s.cycles(10_000, 300*time.Nanosecond, 100*time.Nanosecond)
	s.cycles(10_000, 3*time.Millisecond, time.Millisecond)
	s.wantTotals(t, 30*time.Second, 10*time.Second, untimedCycles*3*time.Millisecond)
}

func TestFirstStatsShowAStallThatBeganUntimed(t *testing.T) {
	s := meterScript{meter: meter{activity: activityBusy}}
	for s.activity != activityUntimed {
		s.cycles(1, time.Nanosecond, time.Nanosecond)
	}
	s.cycles(1, 0, time.Second)
	s.stopSampling(false)
	s.wantTotals(t, 0, time.Second, time.Millisecond)
}
