//go:build unix && (!(linux || darwin) || portable)

package transport

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

// fromPipeFile needs no probe: a file takes deadlines only if Go's poller has accepted it.
func fromPipeFile(f *os.File, _ Probe) (Connection, error) {
	fd, err := sys.Dup(f)
	if err != nil {
		return Connection{}, err
	}
	if err := syscall.SetNonblock(fd, true); err != nil {
		sys.Close(fd)
		return Connection{}, os.NewSyscallError("fcntl", err)
	}
	own := os.NewFile(uintptr(fd), f.Name())
	if own.SetDeadline(time.Time{}) != nil {
		_ = syscall.SetNonblock(fd, false) // as a device that cannot be polled always is
		return Connection{}, errors.Join(fmt.Errorf("it cannot be polled: %w", syscall.EPERM), own.Close())
	}
	return FromIO(pipeFile{own, fd}, IOConfig{Lacks: missingDirections(fd)}), nil
}

// A pipeFile may be a terminal, which ends by hanging up.
type pipeFile struct {
	*os.File
	fd int
}

func (f pipeFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	if err != nil && hungUp(f.fd, err) {
		err = io.EOF
		_ = f.SetWriteDeadline(time.Unix(1, 0)) // from now on a write would only ever wait
	}
	return n, err
}

func (f pipeFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = syscall.EPIPE
	}
	return n, err
}
