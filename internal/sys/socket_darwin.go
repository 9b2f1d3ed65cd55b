package sys

import "golang.org/x/sys/unix"

// InheritsOptions says whether accepted sockets have the options that Tune gave their listener.
const InheritsOptions = false

// CountsEnd says whether Unacked counts a shutdown as one more byte.
const CountsEnd = false

const tcpKeepIdle = unix.TCP_KEEPALIVE

// Unacked returns how many bytes written to a TCP socket its peer has not acknowledged.
func Unacked(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) // 0 on failure
	return n
}

// Unsent returns how many of those may not have left the machine. macOS does not tell them apart.
func Unsent(fd int) int { return Unacked(fd) }
