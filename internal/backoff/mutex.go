// Package backoff has two ways of trying again later: a delay that doubles, and a
// mutex for very short, very busy critical sections.
package backoff

import "sync"

// Mutex is a sync.Mutex whose loser stays away for a while before it tries again.
//
// Two cores that take turns at a lock spend their time passing its cache lines back
// and forth. Staying away lets the winner do a run of operations at uncontended
// speed, which for a queue is several times the throughput.
type Mutex struct{ sync.Mutex }

const (
	pauseSpins = 8192 // about three microseconds
	pauses     = 6    // after which the holder has probably been preempted
)

// Lock locks m.
func (m *Mutex) Lock() {
	if !m.TryLock() {
		m.lockSlow()
	}
}

func (m *Mutex) lockSlow() {
	for range pauses {
		for range pauseSpins {
		}
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
