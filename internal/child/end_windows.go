package child

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// The variables by which a parent tells its child of the channel, and what the first must
// name. They are not Node's, whose channel on Windows has another framing.
const (
	channelFDVar   = "EVLOOP_CHANNEL_HANDLE"
	channelModeVar = "EVLOOP_CHANNEL_SERIALIZATION_MODE"
	channelKind    = "an overlapped pipe"
)

// openEnds makes a pipe or the channel. The parent's end is overlapped.
func openEnds(pipe Pipes) (ours End, theirs *os.File, err error) {
	access := os.O_RDONLY
	switch pipe {
	case Stdin:
		access = os.O_WRONLY
	case Channel:
		access = os.O_RDWR
	}
	parent, child, err := sys.NamedPipe(access)
	if err != nil {
		return End{}, nil, err
	}
	return End{pipe, parent}, os.NewFile(uintptr(child), "child's end"), nil
}

// openCopierEnds makes the pipe of a copier. Closing one from os.Pipe can miss a call that
// is about to block, and then waits for it.
func openCopierEnds(pipe Pipes) (ours, theirs *os.File, err error) {
	end, theirs, err := openEnds(pipe)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(end.FD), "pipe"), theirs, nil
}

// inherit passes f to the command, and returns the number that it has there.
func inherit(cmd *exec.Cmd, f *os.File) (fd int) {
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	handle := syscall.Handle(f.Fd())                                                                   // which also frees it from this process's completion port
	_ = syscall.SetHandleInformation(handle, syscall.HANDLE_FLAG_INHERIT, syscall.HANDLE_FLAG_INHERIT) // or the start fails
	attr.AdditionalInheritedHandles = append(slices.Clip(attr.AdditionalInheritedHandles), handle)
	cmd.SysProcAttr = &attr
	return int(handle)
}

func openNull() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_RDWR, 0) }

// isChannel reports whether an inherited handle can be the channel.
func isChannel(fd int) bool { return sys.IsPipe(fd) && sys.IsOverlapped(fd) }

func keepFromChildren(fd int) { syscall.CloseOnExec(syscall.Handle(fd)) }

func inheritedEnd(fd int) (End, error) { return End{Channel, fd}, nil }

// signalProcess can kill p, or with 0 ask whether it is running.
func signalProcess(p *os.Process, sig syscall.Signal) error {
	running := false
	_ = p.WithHandle(func(handle uintptr) { // it fails once p has been reaped
		event, _ := syscall.WaitForSingleObject(syscall.Handle(handle), 0)
		running = event == syscall.WAIT_TIMEOUT
	})
	if !running {
		return os.ErrProcessDone
	}
	if sig == 0 {
		return nil
	}
	err := p.Signal(sig)
	if errors.Is(err, syscall.ERROR_ACCESS_DENIED) || errors.Is(err, syscall.EINVAL) { // it is exiting, or has been reaped since
		return os.ErrProcessDone
	}
	return err
}
