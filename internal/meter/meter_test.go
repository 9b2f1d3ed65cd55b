package meter

import (
	"maps"
	"testing"
	"time"
)

// script plays a loop's sleeps to a meter, on a clock of its own.
type script struct {
	Meter
	now   time.Duration
	timed int
}

func newScript() *script {
	s := new(script)
	s.fakeNow = &s.now
	s.Switch(Busy)
	return s
}

func (s *script) cycles(n int, asleep, awake time.Duration) {
	for range n {
		s.BeginSleep()
		if s.activity == idle {
			s.timed++
		}
		s.now += asleep
		s.EndSleep()
		s.now += awake
	}
}

func (s *script) wantTotals(t *testing.T, idle, busy, within time.Duration) {
	t.Helper()
	if got := s.Read(false); (got.Idle-idle).Abs() > within || (got.Busy-busy).Abs() > within {
		t.Errorf("got %v idle and %v busy, want %v and %v", got.Idle, got.Busy, idle, busy)
	}
}

func TestTotalsIncludeTheActivityInProgressAndLeaveOutStops(t *testing.T) {
	s := newScript()
	s.cycles(1, 7, 4)
	s.Switch(Stopped)
	s.cycles(1, 100, 100)
	s.Switch(Busy)
	s.now += 20
	s.wantTotals(t, 7, 24, 0)
}

func TestRapidSleepsAreSampledAndStillAddUp(t *testing.T) {
	const n = 1_000_000
	s := newScript()
	s.cycles(n, 300, 100)
	if s.timed > n/20 {
		t.Errorf("%d of %d sleeps were timed", s.timed, n)
	}
	s.wantTotals(t, 300*time.Millisecond, 100*time.Millisecond, untimedCycles*400)
}

func TestSleepsAreAllTimedOnceTheMeterWasRead(t *testing.T) {
	s := newScript()
	s.Read(false)
	s.cycles(10_000, 300, 100)
	s.cycles(1, 0, time.Second)
	s.cycles(1, 0, 0)
	s.wantTotals(t, 3*time.Millisecond, time.Second+time.Millisecond, 0)
}

func TestSamplingEndsWhenSleepsSlowDown(t *testing.T) {
	s := newScript()
	s.cycles(10_000, 300, 100)
	s.cycles(10_000, 3*time.Millisecond, time.Millisecond)
	s.wantTotals(t, 30*time.Second, 10*time.Second, untimedCycles*3*time.Millisecond)
}

func TestFirstReadingShowsAStallThatBeganUntimed(t *testing.T) {
	s := newScript()
	for s.activity != untimed {
		s.cycles(1, 1, 1)
	}
	s.cycles(1, 0, time.Second)
	s.wantTotals(t, 0, time.Second, time.Millisecond)
}

func TestLagIsTimeAwakeBetweenPollsOrATimersLateness(t *testing.T) {
	s := newScript()
	s.MeasureLag()
	s.cycles(1, 1000, 5)
	s.SampleLag(0)
	s.now++
	s.SampleLag(9)
	if got, want := s.Read(false).Lag, (Lag{Count: 2, P50: 5, P99: 9, Max: 9}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	s.ResetLag()
	s.now += 50
	if got, want := s.Read(false).Lag, (Lag{Max: 50}); got != want {
		t.Errorf("a stall in progress gave %+v, want %+v", got, want)
	}
}

func TestSamplerThinsOutOnlyALongRapidBurst(t *testing.T) {
	var s Sampler
	for i := range 100 {
		s.Sampled(time.Duration(i))
		if i < exactStreak && s.Skip() != 0 {
			t.Fatalf("it skips after %d samples", i)
		}
	}
	if s.Skip() != MaxStride-1 {
		t.Errorf("it skips %d in a long burst", s.Skip())
	}
	s.Sampled(time.Second)
	if s.Skip() != 0 {
		t.Errorf("it skips %d after a pause", s.Skip())
	}
}

func TestHandlesAreCountedByKind(t *testing.T) {
	var h Handles
	h.AddTimers(2)
	h.Add("stream")
	h.Remove(h.Add("file"))
	h.Remove(h.Add("stream"))
	if got, want := h.Snapshot(), map[string]int{"timer": 2, "stream": 1}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
