//go:build unix

package child

import (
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
