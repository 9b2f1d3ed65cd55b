// Package backoff decides when to try again and when to make way: a delay that doubles,
// a mutex for very short and very busy critical sections, and the pace of spins and yields.
package backoff

import (
	"runtime"
	"sync"
)

// Mutex is a sync.Mutex whose loser stays away for a while before it tries again.
//
// Two cores that take turns at a lock spend their time passing its cache lines back
// and forth. Staying away lets the winner do a run of operations at uncontended
// speed, which for a queue is several times the throughput.
type Mutex struct{ sync.Mutex }

const (
	shortSpins  = 128  // about one critical section
	shortPauses = 4    // enough for a chance meeting, as between workers whose jobs take microseconds
	longSpins   = 8192 // about three microseconds
	longPauses  = 6    // after which the holder has probably been preempted
)

// Lock locks m.
func (m *Mutex) Lock() {
	if !m.TryLock() {
		m.lockSlow()
	}
}

func (m *Mutex) lockSlow() {
	if runtime.GOMAXPROCS(0) == 1 { // the holder cannot run while this goroutine spins
		m.Mutex.Lock()
		return
	}
	locked := m.retry(shortPauses, shortSpins) || m.retry(longPauses, longSpins)
	if !locked {
		m.Mutex.Lock()
	}
}

func (m *Mutex) retry(pauses, spins int) (locked bool) {
	for i := 0; i < pauses && !locked; i++ {
		for range spins {
		}
		locked = m.TryLock()
	}
	return locked
}
