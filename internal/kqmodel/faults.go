//go:build linux

package kqmodel

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Faults are things that a kernel may do but seldom does. The zero value is none.
type Faults struct {
	// WaitError, such as EINTR or ETIMEDOUT, fails the first of every two calls
	// that would collect events, after their changes have been applied.
	WaitError unix.Errno
	// AddError, such as ENOMEM or EPIPE, fails every change that would create a key.
	// EPIPE spares EVFILT_USER, which has no descriptor.
	AddError unix.Errno
	// AddFilter, unless zero, confines AddError to one filter.
	AddFilter int16
	// Shuffle returns each batch in a seeded random order.
	Shuffle bool
	// BatchOfOne returns one event a call, however much room there is.
	BatchOfOne bool
}

// Inject turns faults on for every queue in the process, so a test that uses it
// must not be parallel. The function it returns turns them off and reports how
// many calls or changes they touched.
func Inject(f Faults) (stop func() int) {
	in := &injection{Faults: f, order: rand.New(rand.NewPCG(1, 2))}
	if !injector.current.CompareAndSwap(nil, in) {
		panic("kqmodel: faults are already being injected")
	}
	return func() int {
		injector.current.CompareAndSwap(in, nil)
		return int(in.hits.Load())
	}
}

var injector faultSwitch

// A faultSwitch takes no lock while it is off. One shared by all queues would
// order unrelated loops, and hide their races from the race detector.
type faultSwitch struct {
	current atomic.Pointer[injection]
}

type injection struct {
	Faults
	waits, hits atomic.Int64

	mu    sync.Mutex
	order *rand.Rand
}

func (s *faultSwitch) waitError() unix.Errno {
	in := s.current.Load()
	if in == nil || in.WaitError == 0 || in.waits.Add(1)%2 == 0 {
		return 0
	}
	in.hits.Add(1)
	return in.WaitError
}

func (s *faultSwitch) addError(filter int16) unix.Errno {
	in := s.current.Load()
	switch {
	case in == nil, in.AddError == 0,
		in.AddFilter != 0 && filter != in.AddFilter,
		in.AddError == unix.EPIPE && filter == EVFILT_USER:
		return 0
	}
	in.hits.Add(1)
	return in.AddError
}

func (s *faultSwitch) limit(events []Kevent_t) []Kevent_t {
	in := s.current.Load()
	if in == nil || !in.BatchOfOne {
		return events
	}
	in.hits.Add(1)
	return events[:1]
}

func (s *faultSwitch) shuffle(batch []Kevent_t) {
	in := s.current.Load()
	if in == nil || !in.Shuffle || len(batch) < 2 {
		return
	}
	in.hits.Add(1)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.order.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
}
