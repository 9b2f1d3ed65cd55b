package backoff

const (
	maxSpinGap    = 255
	spinsPerSleep = 16
)

// Spinner decides when to poll for a moment instead of sleeping. For a peer that
// answers within microseconds, that takes less time and no more CPU than putting a
// thread to sleep and waking it. It is tried only after an event, and ever more rarely
// unless about five tries in six succeed. It never succeeds if the peer needs the
// caller's processor.
type Spinner struct {
	afterEvent bool
	spinning   bool
	spins      uint8
	gap, wait  int // in sleeps: between spins, and until the next
}

// Begin reports whether the wait that is beginning should spin.
func (s *Spinner) Begin() bool {
	if s.afterEvent {
		s.wait--
		s.spinning = s.wait < 0
	}
	return s.spinning
}

// End notes whether the wait, of either kind, found an event.
func (s *Spinner) End(found bool) {
	s.afterEvent = found
	if !s.spinning {
		return
	}
	s.spinning = false
	if found {
		s.gap = s.gap * 3 / 4
	} else {
		s.gap = min(4*s.gap+3, maxSpinGap)
	}
	s.wait = s.gap
	s.spins++
	// Go looks at its own descriptors when a processor is idle, so the program's other
	// goroutines need a real sleep now and then.
	if s.spins%spinsPerSleep == 0 {
		s.wait++
	}
}
