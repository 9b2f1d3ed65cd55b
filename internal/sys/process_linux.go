//go:build !portable

package sys

import (
	"os"

	"golang.org/x/sys/unix"
)

// ExitDescriptor returns a new descriptor that turns readable when p exits, if the
// system has such a thing.
func ExitDescriptor(p *os.Process) (fd int, ok bool) {
	if likeDarwin {
		return -1, false
	}
	var dupErr error
	err := p.WithHandle(func(pidfd uintptr) { fd, dupErr = DupFD(int(pidfd)) })
	return fd, err == nil && dupErr == nil
}

// GroupDescriptor returns a new descriptor for SignalGroup, if the system has such a
// thing. It names the group that p made, and no other, also after p has been reaped.
func GroupDescriptor(p *os.Process) (fd int, ok bool) {
	fd, ok = ExitDescriptor(p)
	if !ok {
		return -1, false
	}
	if err := SignalGroup(fd, 0); err != nil { // before Linux 6.9, for one
		_ = unix.Close(fd) // it has no error to report
		return -1, false
	}
	return fd, true
}

// SignalGroup sends sig to the process group that a GroupDescriptor names.
func SignalGroup(fd int, sig unix.Signal) error {
	const processGroup = 1 << 2 // PIDFD_SIGNAL_PROCESS_GROUP
	return unix.PidfdSendSignal(fd, sig, nil, processGroup)
}

// AwaitExit blocks until a child has exited. It does not reap it, so the pid stays taken.
// It returns false at once where the system cannot do that.
func AwaitExit(pid int) bool {
	_, _ = Retry(func() (int, error) { // a failure means that there is no child to wait for
		return 0, unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	})
	return true
}
