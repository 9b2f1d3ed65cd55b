//go:build !portable

package sys

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ExitDescriptor returns a new descriptor that turns readable when p exits, if the
// system has such a thing.
func ExitDescriptor(*os.Process) (fd int, ok bool) { return -1, false }

// GroupDescriptor returns a new descriptor for SignalGroup, if the system has such a thing.
func GroupDescriptor(*os.Process) (fd int, ok bool) { return -1, false }

// SignalGroup has no descriptor to use on this system.
func SignalGroup(int, unix.Signal) error { return errors.ErrUnsupported }

// AwaitExit blocks until a child has exited. It does not reap it, so the pid stays taken.
// It returns false at once where the system cannot do that.
func AwaitExit(pid int) bool {
	for !awaitExit(pid) {
		time.Sleep(10 * time.Millisecond) // out of descriptors or memory
	}
	return true
}

// awaitExit uses a queue of its own, because waitid returns for a stopped child too.
func awaitExit(pid int) (exited bool) {
	kq, err := unix.Kqueue()
	if err != nil {
		return false
	}
	defer unix.Close(kq)
	events := []unix.Kevent_t{{Ident: uint64(pid), Filter: unix.EVFILT_PROC, Flags: unix.EV_ADD, Fflags: unix.NOTE_EXIT}}
	if _, err := unix.Kevent(kq, events, nil, nil); err != nil {
		return errors.Is(err, unix.ESRCH) // it is exiting, or a zombie already
	}
	n, _ := Retry(func() (int, error) { return unix.Kevent(kq, nil, events, nil) }) // 0 on failure
	return n > 0
}
