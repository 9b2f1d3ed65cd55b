//go:build (linux || darwin) && !portable

package sys

import "golang.org/x/sys/unix"

// KeepNonblocking sets O_NONBLOCK again if it has been cleared. The flag is shared with
// every duplicate, in any process, and merely passing a file to a child clears it. So
// this comes before each call that has no flag of its own to keep it from waiting. The
// flag can still go in between, so such a call must be one that the scheduler is told of.
func KeepNonblocking(fd int) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil && flags&unix.O_NONBLOCK == 0 {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags|unix.O_NONBLOCK) // the call that follows reports a bad descriptor
	}
}
