//go:build !portable

package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// InheritsOptions says whether accepted sockets have the options that Tune gave their listener.
const InheritsOptions = true

// CountsOutput says whether Unacked and Unsent can ask the kernel.
const CountsOutput = true

// CountsEnd says whether Unacked counts a shutdown as one more byte.
const CountsEnd = true

const (
	tcpKeepIdle = unix.TCP_KEEPIDLE
	socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	fionread    = unix.TIOCINQ
)

// Unacked returns how many bytes written to a TCP socket its peer has not acknowledged.
func Unacked(fd int) int {
	var n uint32 // 0 on failure
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&n)))
	return int(n)
}

// Unsent returns how many of those have not left the machine.
func Unsent(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD) // 0 on failure
	return int(n)
}

// connected reports whether a TCP socket still has a connection.
func connected(fd int) bool {
	if likeDarwin {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err == nil && info.State != unix.BPF_TCP_CLOSE
	}
	_, err := getpeername(fd)
	return err == nil
}

// shutLikeDarwin reports, in the model's builds alone, whether both of a socket's directions
// are shut. In that state macOS fails getpeername and setsockopt with EINVAL, though it may
// still be sending, and fails a write with EPIPE whatever error is pending.
func shutLikeDarwin(fd int) bool {
	if !likeDarwin {
		return false
	}
	query := []unix.PollFd{{Fd: int32(fd)}}
	_, _ = Retry(func() (int, error) { return unix.Poll(query, 0) }) // a failure leaves no events
	return query[0].Revents&unix.POLLHUP != 0
}

// DiscardErrorQueue drops the reports that wait in a socket's error queue.
func DiscardErrorQueue(fd int) {
	for range MaxBatch {
		if _, _, err := unix.Recvfrom(fd, nil, unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT); err != nil {
			return
		}
	}
}
