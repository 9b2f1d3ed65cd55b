//go:build unix

package child

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// group is the process group that a child made.
type group struct {
	id       int
	pidfd    int  // the leader's, which names the group for good; or -1
	orphaned bool // the leader has been reaped
}

// groupOf returns the group that a started command leads, or nil.
func groupOf(cmd *exec.Cmd) *group {
	a := cmd.SysProcAttr
	if a != nil && (a.Setsid || (a.Setpgid || a.Foreground) && a.Pgid == 0) {
		return &group{id: cmd.Process.Pid, pidfd: -1}
	}
	return nil
}

// pin comes before the leader is reaped.
func (g *group) pin(leader *os.Process) {
	if fd, ok := sys.GroupDescriptor(leader); ok {
		g.pidfd = fd
	}
}

// signal returns [os.ErrProcessDone] if the group is empty.
func (g *group) signal(sig syscall.Signal) (err error) {
	switch {
	case g.pidfd >= 0:
		err = sys.SignalGroup(g.pidfd, sig)
	case g.orphaned && exists(g.id): // a pid is not reused while a group has it
		err = syscall.ESRCH
	default:
		err = syscall.Kill(-g.id, sig)
	}
	if errors.Is(err, syscall.ESRCH) {
		return os.ErrProcessDone
	}
	return err
}

// hasLeader reports whether the child, not yet reaped, is still in the group.
func (g *group) hasLeader() bool {
	return !sys.LeftGroup(g.id)
}

func (g *group) close() {
	if g.pidfd >= 0 {
		_ = syscall.Close(g.pidfd) // it has no error to report
	}
}

func exists(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

func signalProcess(p *os.Process, sig syscall.Signal) error { return p.Signal(sig) }
