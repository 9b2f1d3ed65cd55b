//go:build unix

package child

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestOrphanedGroupsNumberIsNotUsedOnceAProcessHasIt(t *testing.T) {
	cmd := exec.Command("sleep", "60")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stranger, _, _ := start(t, cmd, 0)
	former := group{id: stranger.Pid(), pidfd: -1, orphaned: true}
	if err := former.signal(syscall.SIGKILL); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("signal gave %v", err)
	}
	must(t, stranger.Signal(syscall.SIGTERM))
	if state, _ := stranger.Wait(); state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("the stranger ended with %v", state)
	}
}
