//go:build (darwin || (linux && (kqueuemodel || race))) && !portable

package sys

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// ReadRights reads a Unix socket, and also returns the descriptors that were passed with
// those bytes, close-on-exec. The scratch space, control, is RightsSpace long.
func ReadRights(fd int, p, control []byte) (n int, rights []int, err error) {
	// macOS cannot set the flag at once, so the lock keeps a child from inheriting them.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var used int
	n, err = try(fault.Read, func() (n int, err error) {
		n, used, _, _, err = unix.Recvmsg(fd, p, control, unix.MSG_DONTWAIT)
		return n, err
	})
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.EMSGSIZE) {
		return 0, nil, unix.ENOBUFS // macOS has no room for the descriptors; the bytes come without them
	}
	if err != nil {
		return 0, nil, err
	}
	rights = parseRights(control[:used])
	for _, passed := range rights {
		unix.CloseOnExec(passed)
	}
	return n, rights, nil
}
