//go:build !portable

package sys

import "golang.org/x/sys/unix"

// InheritsOptions says whether accepted sockets have the options that Tune gave their listener.
const InheritsOptions = false

// CountsOutput says whether Unacked and Unsent can ask the kernel.
const CountsOutput = true

// CountsEnd says whether Unacked counts a shutdown as one more byte.
const CountsEnd = false

const (
	tcpKeepIdle = unix.TCP_KEEPALIVE
	socketFlags = 0
	fionread    = 0x4004667f
)

// Unacked returns how many bytes written to a TCP socket its peer has not acknowledged.
func Unacked(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) // 0 on failure
	return n
}

// Unsent returns how many of those may not have left the machine. macOS does not tell them apart.
func Unsent(fd int) int { return Unacked(fd) }

// connected reports whether a TCP socket still has a connection. Getpeername cannot tell:
// it fails once both directions are shut, while output may still be on its way.
func connected(fd int) bool {
	const closed = 0
	info, err := unix.GetsockoptTCPConnectionInfo(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	return err == nil && info.State != closed
}

const likeDarwin = true

// shutLikeDarwin is where Linux imitates macOS, which needs no imitating.
func shutLikeDarwin(int) bool { return false }

// DiscardErrorQueue does nothing, since sockets have no such queue here.
func DiscardErrorQueue(int) {}
