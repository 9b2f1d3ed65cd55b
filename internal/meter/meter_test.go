package meter

import (
	"maps"
	"testing"
	"time"
)

func TestTotalsIncludeTheActivityInProgressAndLeaveOutStops(t *testing.T) {
	var m Meter
	m.Switch(Busy, 100)
	m.Switch(Idle, 103)
	m.Switch(Busy, 110)
	m.Switch(Stopped, 111)
	m.Switch(Busy, 500)
	if got, want := m.Read(520), (Reading{Idle: 7, Busy: 24}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestLagIsTimeAwakeBetweenPollsOrATimersLateness(t *testing.T) {
	var m Meter
	m.MeasureLag()
	m.Switch(Idle, 0)
	m.Switch(Busy, 1000)
	m.SampleLag(0, 1005)
	m.SampleLag(9, 1006)
	if got, want := m.Read(1007).Lag, (Lag{Count: 2, P50: 5, P99: 9, Max: 9}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	m.ResetLag()
	if got, want := m.Read(1056).Lag, (Lag{Max: 50}); got != want {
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
