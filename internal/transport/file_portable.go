//go:build !(linux || darwin) || portable

package transport

import (
	"os"
	"runtime"
)

// FromPipe takes ownership of fd, an end of a pipe that is Readable or Writable. It is
// non-blocking, or on Windows overlapped, so that closing it ends any wait.
func FromPipe(fd int, direction Events) Connection {
	return FromIO(os.NewFile(uintptr(fd), "pipe"), IOConfig{Lacks: opposite(direction)})
}

// FromChannel takes ownership of fd, an end of the channel between a parent and its child.
func FromChannel(fd int) Connection {
	f := os.NewFile(uintptr(fd), "channel")
	if runtime.GOOS != "windows" {
		// As a socket it can be half-closed. Without a descriptor to spare, it works as a pipe.
		if c, err := fromSocketFile(f); err == nil {
			_ = f.Close() // c has its own descriptor
			return Connection{Other: c.Other}
		}
	}
	return FromIO(f, IOConfig{})
}

// reopen leaves every standard stream as it is.
func reopen(int, Events, Probe) (c Connection, ok bool) { return c, false }
