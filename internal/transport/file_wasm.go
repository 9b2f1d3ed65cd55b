package transport

import (
	"errors"
	"os"
)

// fromPipeFile has no duplicate to keep when the file is closed.
func fromPipeFile(*os.File, Probe) (Connection, error) { return Connection{}, errors.ErrUnsupported }
