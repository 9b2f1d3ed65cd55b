//go:build unix

package child

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

type exitDescriptor = int

// OpenExitDescriptor returns a descriptor that turns readable when the child exits, if
// the system has such a thing. It lasts until CloseExitDescriptor.
func (c *Child) OpenExitDescriptor() (fd int, ok bool) {
	c.exit, ok = sys.ExitDescriptor(c.cmd.Process)
	return c.exit, ok
}

// CloseExitDescriptor follows an OpenExitDescriptor that succeeded.
func (c *Child) CloseExitDescriptor() {
	_ = unix.Close(c.exit) // it has no error to report
}

// awaitExit does not reap the child, so its pid stays taken.
func awaitExit(pid int) { sys.AwaitExit(pid) }

func leadsGroup(cmd *exec.Cmd) bool {
	a := cmd.SysProcAttr
	return a != nil && (a.Setsid || (a.Setpgid || a.Foreground) && a.Pgid == 0)
}

// signalWithGroup signals the group that an unreaped child made, and reports whether
// that reached the child, which may have left it.
func signalWithGroup(pid int, sig syscall.Signal) bool {
	if err := unix.Kill(-pid, sig); err != nil {
		return false
	}
	group, err := unix.Getpgid(pid)
	return err != nil || group == pid
}
