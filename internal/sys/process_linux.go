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

// AwaitExit blocks until a child has exited. It does not reap it, so the pid stays taken.
func AwaitExit(pid int) {
	_, _ = Retry(func() (int, error) { // a failure means that there is no child to wait for
		return 0, unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	})
}
