package backoff

import "testing"

func TestSpinningIsRareUnlessItFindsEvents(t *testing.T) {
	const waits = 10_000
	var s Spinner
	spins := func(spinFinds, sleepFinds bool) (n int) {
		for range waits {
			if s.Begin() {
				n++
				s.End(spinFinds)
			} else {
				s.End(sleepFinds)
			}
		}
		return n
	}
	if n := spins(false, false); n != 0 {
		t.Errorf("%d spins with no event before them", n)
	}
	if n := spins(false, true); n == 0 || n > waits/100 {
		t.Errorf("%d spins in %d waits while none succeeded", n, waits)
	}
	spins(true, true) // to recover from the failures
	if n := spins(true, true); n < waits/2 || n > waits-waits/(2*spinsPerSleep) {
		t.Errorf("%d spins in %d waits while all succeeded, want most but not all", n, waits)
	}
}
