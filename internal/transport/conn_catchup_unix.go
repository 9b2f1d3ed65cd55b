//go:build unix

package transport

import (
	"cmp"
	"io"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// readNow reads a non-blocking descriptor, or fails with ErrAgain.
func readNow(_ io.Reader, raw syscall.RawConn, p []byte) (n int, err error) {
	closed := raw.Control(func(fd uintptr) {
		n, err = sys.Retry(func() (int, error) { return syscall.Read(int(fd), p) })
		if n == 0 && (err == nil || hungUp(int(fd), err)) {
			err = io.EOF
		}
	})
	return n, cmp.Or(closed, err)
}
