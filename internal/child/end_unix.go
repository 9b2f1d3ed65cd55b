//go:build unix

package child

import (
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// The variables by which a parent tells its child of the channel, and what the first must name.
const (
	channelFDVar   = "NODE_CHANNEL_FD"
	channelModeVar = "NODE_CHANNEL_SERIALIZATION_MODE"
	channelKind    = "a Unix stream socket above descriptor 2"
)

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
	if err := syscall.SetNonblock(ours.FD, true); err != nil {
		ours.close()
		_ = theirs.Close() // nothing was written
		return End{}, nil, os.NewSyscallError("fcntl", err)
	}
	return ours, theirs, nil
}

// openCopierEnds makes the pipe of a copier.
func openCopierEnds(pipe Pipes) (ours, theirs *os.File, err error) {
	ours, theirs, err = os.Pipe()
	if pipe == Stdin {
		ours, theirs = theirs, ours
	}
	return ours, theirs, err
}

// inherit passes f to the command, and returns the number that it has there.
func inherit(cmd *exec.Cmd, f *os.File) (fd int) {
	cmd.ExtraFiles = append(slices.Clip(cmd.ExtraFiles), f)
	return firstExtraFD + len(cmd.ExtraFiles) - 1
}

func openNull() (*os.File, error) {
	fd, err := syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	return os.NewFile(uintptr(fd), os.DevNull), nil
}

// isChannel reports whether an inherited descriptor can be the channel.
func isChannel(fd int) bool { return sys.IsUnixStream(fd) }

func keepFromChildren(fd int) { syscall.CloseOnExec(fd) }

func inheritedEnd(fd int) (End, error) { return End{Channel, fd}, syscall.SetNonblock(fd, true) }
