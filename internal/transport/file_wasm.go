package transport

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// fromPipeFile has no duplicate to keep when the file is closed.
func fromPipeFile(*os.File, Probe) (Connection, error) { return Connection{}, errors.ErrUnsupported }

// readNow cannot tell whether a read would block.
func readNow(io.Reader, syscall.RawConn, []byte) (int, error) { return 0, ErrAgain }
