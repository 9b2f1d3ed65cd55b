package sys

import "golang.org/x/sys/unix"

// InheritsOptions says whether accepted sockets have the options that Tune gave their listener.
const InheritsOptions = true

// CountsEnd says whether Unacked counts a shutdown as one more byte.
const CountsEnd = true

const tcpKeepIdle = unix.TCP_KEEPIDLE

// Unacked returns how many bytes written to a TCP socket its peer has not acknowledged.
func Unacked(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ) // 0 on failure
	return int(n)
}

// Unsent returns how many of those have not left the machine.
func Unsent(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD) // 0 on failure
	return int(n)
}
