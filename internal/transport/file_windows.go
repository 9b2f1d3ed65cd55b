package transport

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

func fromPipeFile(f *os.File, _ Probe) (Connection, error) {
	fd, err := sys.Dup(f)
	if err != nil {
		return Connection{}, err
	}
	lacks := missingDirections(fd)
	switch {
	case !sys.IsPipe(fd):
		err = fmt.Errorf("a console or other device is for Stdin, Stdout and Stderr alone: %w", errors.ErrUnsupported)
	case sys.IsOverlapped(fd):
		f.Fd() // which frees the pipe from its completion port, since it can have only one
		return FromIO(os.NewFile(uintptr(fd), f.Name()), IOConfig{Lacks: lacks}), nil
	case lacks == 0:
		err = fmt.Errorf("a read would hold up every write, since it was not opened with FILE_FLAG_OVERLAPPED: %w", errors.ErrUnsupported)
	default:
		return fromBlocking(fd, lacks)
	}
	sys.Close(fd)
	return Connection{}, err
}

// readNow reads a pipe that has input or has ended, and otherwise fails with ErrAgain.
func readNow(r io.Reader, raw syscall.RawConn, p []byte) (int, error) {
	ready := false
	if _, isFile := r.(*os.File); isFile {
		_ = raw.Control(func(fd uintptr) { ready = sys.PipeIsReadable(int(fd)) }) // a closed one is not
	}
	if !ready {
		return 0, ErrAgain
	}
	return r.Read(p)
}
