//go:build portable

package sys

import (
	"syscall"
	"unsafe"
)

// CountsOutput says whether Unacked and Unsent can ask the kernel.
const CountsOutput = true

// CountsEnd says whether Unacked counts a shutdown as one more byte.
const CountsEnd = true

// Unacked returns how many bytes written to a TCP socket its peer has not acknowledged.
func Unacked(fd int) int { return ioctlCount(fd, syscall.TIOCOUTQ) }

// Unsent returns how many of those have not left the machine.
func Unsent(fd int) int {
	const notSent = 0x894b // SIOCOUTQNSD
	return ioctlCount(fd, notSent)
}

func ioctlCount(fd int, request uintptr) int {
	var n int32
	_, _, _ = syscall.Syscall(syscall.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&n))) // 0 on failure
	return int(n)
}
