//go:build (linux || darwin) && !portable

package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

const (
	sendfileCall = 8 << 20
	sendfileTurn = 25 * time.Millisecond // after which the caller should make way for others
)

// SendFile sends up to n bytes of file, from off, to a socket that an FD has lent. It
// blocks on the disk only. It stops with ErrAgain when the socket is full, with io.EOF
// at the file's end, and with nil when it has sent them all or had its turn.
func SendFile(ctx context.Context, socket int, file *os.File, off, n int64) (sent int64, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		for began := time.Now(); err == nil && sent < n && time.Since(began) < sendfileTurn; {
			var moved int
			moved, err = sys.SendFile(socket, int(fd), off+sent, int(min(n-sent, sendfileCall)))
			sent += int64(moved)
			switch {
			case moved == 0 && err == nil:
				err = io.EOF
			case err == nil || errors.Is(err, syscall.EINTR):
				err = ctx.Err()
			}
		}
	})
	return sent, cmp.Or(controlErr, err)
}
