//go:build faults

package soak

import (
	"math/rand/v2"
	"sync"
	"syscall"

	"github.com/evloop/evloop/internal/fault"
)

// injectFaults makes a share of the system calls fail, in the ways that each can
// without anything being wrong with the connection, and another share fall short.
func (r *round) injectFaults(rng *rand.Rand) (stop func()) {
	var mu sync.Mutex
	random := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return rng.IntN(n)
	}
	odds := 8 << random(4)
	return fault.Inject(fault.Plan{
		Errno: func(call fault.Call) syscall.Errno {
			if random(odds) > 0 {
				return 0
			}
			errnos := []syscall.Errno{syscall.EINTR, syscall.EAGAIN, syscall.ENOBUFS}
			switch call {
			case fault.Poll:
				errnos = errnos[:1]
			case fault.Accept:
				errnos = append(errnos, syscall.EMFILE)
			case fault.Open:
				errnos = []syscall.Errno{syscall.EMFILE}
			}
			errno := errnos[random(len(errnos))]
			r.count("injected: "+errno.Error(), 1)
			return errno
		},
		Size: func(_ fault.Call, n int) int {
			if n < 2 || random(odds) > 1 {
				return n
			}
			r.count("injected: short write", 1)
			return random(n) >> random(12)
		},
	})
}
