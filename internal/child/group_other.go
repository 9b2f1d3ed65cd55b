//go:build !unix

package child

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// group stands for the process groups that only Unix has. No child ever has one.
type group struct{ orphaned bool }

func groupOf(*exec.Cmd) *group             { return nil }
func (*group) pin(*os.Process)             {}
func (*group) signal(syscall.Signal) error { return errors.ErrUnsupported }
func (*group) hasLeader() bool             { return false }
func (*group) close()                      {}
