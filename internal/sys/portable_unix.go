//go:build unix && (!(linux || darwin) || portable)

package sys

import (
	"errors"
	"os"
	"runtime"
	"syscall"
)

// GoPollsFIFOs says whether Go's poller can be trusted with a named pipe.
const GoPollsFIFOs = runtime.GOOS != "darwin" && runtime.GOOS != "ios"

// DupFD returns a close-on-exec duplicate of fd.
func DupFD(fd int) (int, error) {
	syscall.ForkLock.RLock() // or a child could inherit it before the flag is set
	defer syscall.ForkLock.RUnlock()
	dup, err := syscall.Dup(fd)
	if err != nil {
		return -1, os.NewSyscallError("dup", err)
	}
	syscall.CloseOnExec(dup)
	return dup, nil
}

// Allows reports whether fd was opened for an access, which is O_RDONLY or O_WRONLY.
// Package syscall has no fcntl, so it tries to move no bytes.
func Allows(fd, access int) bool {
	move := syscall.Write
	if access == syscall.O_RDONLY {
		move = syscall.Read
	}
	_, err := move(fd, nil)
	return !errors.Is(err, syscall.EBADF)
}

// IsTerminal cannot tell. Go's poller takes terminals, which is enough to know them by.
func IsTerminal(int) bool { return false }

// LostPeer returns ECONNRESET if a TCP socket has no peer: it was reset, or both ends have finished.
func LostPeer(fd int) error {
	if _, err := syscall.Getpeername(fd); errors.Is(err, syscall.ENOTCONN) {
		return syscall.ECONNRESET
	}
	return nil
}
