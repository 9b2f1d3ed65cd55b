//go:build (linux || darwin) && !portable

package sys

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// GoPollsFIFOs says whether Go's poller can be trusted with a named pipe.
const GoPollsFIFOs = !likeDarwin

// FindWriter reports whether a named pipe, opened for reading without waiting, has a writer
// or has had one. Only a read shows a silent writer, and taken is what that read got.
func FindWriter(fd int) (taken []byte, found bool) {
	query := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if !likeDarwin { // where a pipe that never had a writer looks like one that has lost it
		_, _ = unix.Poll(query, 0) // a failure leaves no events
	}
	if query[0].Revents != 0 {
		return nil, true
	}
	var first [1]byte
	n, err := Retry(func() (int, error) { return syscall.Read(fd, first[:]) })
	return first[:n], n > 0 || err != nil
}
