//go:build (linux || darwin) && !portable

package sys

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// Pipe returns the reading and the writing end of a pipe, blocking and close-on-exec.
func Pipe() ([2]int, error) {
	return pair("pipe", func() (fds [2]int, err error) {
		err = unix.Pipe(fds[:])
		return fds, err
	})
}

// SocketPair returns two connected Unix stream sockets, blocking and close-on-exec.
func SocketPair() ([2]int, error) {
	return pair("socketpair", func() ([2]int, error) { return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0) })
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
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return fds, nil
}

// RightsSpace is room for the most descriptors that one message can pass: 253 on Linux
// and 512 on macOS, which leaks those that do not fit.
var RightsSpace = unix.CmsgSpace(512 * 4)

func parseRights(control []byte) (rights []int) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for _, m := range messages {
		passed, _ := unix.ParseUnixRights(&m) // nil for another kind of message
		rights = append(rights, passed...)
	}
	return rights
}

// IsUnixStream reports whether fd is a connected Unix stream socket.
func IsUnixStream(fd int) bool {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN) // macOS does not say
	local, _ := unix.Getsockname(fd)                                            // nil fails the test below
	_, isUnix := local.(*unix.SockaddrUnix)
	return err == nil && kind == unix.SOCK_STREAM && isUnix && listening == 0
}
