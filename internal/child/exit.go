package child

import "github.com/evloop/evloop/internal/sys"

// OpenExitDescriptor returns a descriptor that turns readable when the child exits, if
// the system has such a thing. It lasts until CloseExitDescriptor.
func (c *Child) OpenExitDescriptor() (fd int, ok bool) {
	c.exit, ok = sys.ExitDescriptor(c.cmd.Process)
	return c.exit, ok
}

// CloseExitDescriptor follows an OpenExitDescriptor that succeeded.
func (c *Child) CloseExitDescriptor() { sys.Close(c.exit) }
