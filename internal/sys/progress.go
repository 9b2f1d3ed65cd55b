//go:build (linux || darwin) && !portable

package sys

import (
	"time"

	"golang.org/x/sys/unix"
)

// Unread returns roughly how much of what was written to a socket or a pipe is waiting
// for its reader. It is 0 where the system does not say.
func Unread(fd int, socket bool) int {
	if socket {
		return Unacked(fd)
	}
	n, _ := unix.IoctlGetInt(fd, fionread) // 0 on failure
	return int(int32(n))
}

// AwaitWritable waits up to d for fd to have room, and reports whether it has hung up.
func AwaitWritable(fd int, d time.Duration) (hungUp bool) {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
	_, _ = unix.Poll(fds, int(d.Milliseconds())) // a failure leaves no events
	return fds[0].Revents&unix.POLLHUP != 0
}
