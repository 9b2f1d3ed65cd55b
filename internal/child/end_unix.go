//go:build unix

package child

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// End is the parent's end of one pipe, or an end of the channel.
type End struct {
	Pipe Pipes
	FD   int // non-blocking
}

// openEnds makes a pipe or the channel. The child's end is blocking.
func openEnds(pipe Pipes) (ours End, theirs *os.File, err error) {
	open := sys.Pipe
	if pipe == Channel {
		open = sys.SocketPair
	}
	fds, err := open()
	if err != nil {
		return End{}, nil, err
	}
	if pipe == Stdin {
		fds[0], fds[1] = fds[1], fds[0]
	}
	ours, theirs = End{pipe, fds[0]}, os.NewFile(uintptr(fds[1]), "child's end")
	if err := unix.SetNonblock(ours.FD, true); err != nil {
		ours.close()
		_ = theirs.Close() // nothing was written
		return End{}, nil, os.NewSyscallError("fcntl", err)
	}
	return ours, theirs, nil
}

func (e End) close() {
	_ = unix.Close(e.FD) // nothing was written
}

func openNull() (*os.File, error) {
	fd, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	return os.NewFile(uintptr(fd), os.DevNull), nil
}

// isChannel reports whether an inherited descriptor can be the channel.
func isChannel(fd int) bool { return sys.IsUnixStream(fd) }

func keepFromChildren(fd int) { unix.CloseOnExec(fd) }

func inheritedEnd(fd int) (End, error) { return End{Channel, fd}, unix.SetNonblock(fd, true) }
