//go:build unix

package sys

import (
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/fault"
)

// Pipe returns the reading and the writing end of a pipe, blocking and close-on-exec.
func Pipe() ([2]int, error) {
	return pair("pipe", func() (fds [2]int, err error) {
		err = syscall.Pipe(fds[:])
		return fds, err
	})
}

// SocketPair returns two connected Unix stream sockets, blocking and close-on-exec.
func SocketPair() ([2]int, error) {
	return pair("socketpair", func() ([2]int, error) { return syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0) })
}

func pair(name string, open func() ([2]int, error)) ([2]int, error) {
	if errno := fault.Errno(fault.Open); errno != 0 {
		return [2]int{}, os.NewSyscallError(name, errno)
	}
	// macOS cannot set the flag at once, so the lock keeps a child from inheriting them.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := open()
	if err != nil {
		return fds, os.NewSyscallError(name, err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return fds, nil
}

// IsUnixStream reports whether fd is a connected Unix stream socket.
func IsUnixStream(fd int) bool {
	kind, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_TYPE)
	listening, _ := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN) // macOS does not say
	local, _ := syscall.Getsockname(fd)                                                  // nil fails the test below
	_, isUnix := local.(*syscall.SockaddrUnix)
	return err == nil && kind == syscall.SOCK_STREAM && isUnix && listening == 0
}

// IsDevice reports whether fd is a character device, as a terminal is even after a hang-up.
func IsDevice(fd int) bool {
	var st syscall.Stat_t
	return syscall.Fstat(fd, &st) == nil && st.Mode&syscall.S_IFMT == syscall.S_IFCHR
}

// Close closes a descriptor that has no error left to report: a pipe, a socket or a duplicate.
func Close(fd int) { _ = syscall.Close(fd) }

// PendingError returns and clears a socket's error.
func PendingError(fd int) error {
	errno, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ERROR)
	if err == nil && errno != 0 {
		return syscall.Errno(errno)
	}
	return err
}
