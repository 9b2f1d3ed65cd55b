//go:build faults

package fault

import (
	"sync/atomic"
	"syscall"
)

// Enabled reports whether this build can inject faults.
const Enabled = true

// A Plan decides the fate of each call. Its functions may be nil, and run on whichever
// goroutine makes the call.
type Plan struct {
	Errno func(Call) syscall.Errno
	Size  func(call Call, n int) int
}

var current atomic.Pointer[Plan]

// Inject applies plan to the whole process until stop is called.
func Inject(plan Plan) (stop func()) {
	previous := current.Swap(&plan)
	return func() { current.Store(previous) }
}

// Errno returns what the call must fail with instead of being made, or 0.
func Errno(call Call) syscall.Errno {
	if plan := current.Load(); plan != nil && plan.Errno != nil {
		return plan.Errno(call)
	}
	return 0
}

// Size returns how many of its n bytes or datagrams the call may move. No kernel
// answers a request for some with none, so neither does this.
func Size(call Call, n int) int {
	if plan := current.Load(); plan != nil && plan.Size != nil {
		return min(max(plan.Size(call, n), 1), n)
	}
	return n
}
