// Package fsio is the blocking work behind the loop's file operations.
package fsio

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// readStep bounds one read, so that a large file notices its context.
const readStep = 8 << 20

// ReadFile is os.ReadFile with a context, and a limit above which its error wraps tooLarge.
// It makes four system calls for a small file, where package os, which offers every file
// to its poller, makes ten.
func ReadFile(ctx context.Context, name string, limit int, tooLarge error) ([]byte, error) {
	fd, err := sys.Retry(func() (int, error) { return unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOCTTY, 0) })
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	data, err := readAll(ctx, fd, limit, tooLarge)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return data, nil
}

func readAll(ctx context.Context, fd, limit int, tooLarge error) ([]byte, error) {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		st.Size = 0 // unknown, as it also is for the files of /proc
	}
	limit = min(limit, math.MaxInt-1)
	var data []byte
	for size := st.Size; size <= int64(limit); size = int64(len(data)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if data == nil {
			// The spare byte shows whether the file has grown, without a further read.
			data = make([]byte, 0, max(size+1, 512))
		} else if len(data) == cap(data) {
			data = slices.Grow(data, min(len(data), limit-len(data)+1))
		}
		room := data[len(data):cap(data)]
		room = room[:min(len(room), readStep)]
		n, err := sys.Retry(func() (int, error) { return unix.Read(fd, room) })
		if err != nil {
			return nil, err
		}
		data = data[:len(data)+n]
		if n == 0 || n < len(room) && int64(len(data)) == st.Size {
			return data, nil
		}
	}
	return nil, fmt.Errorf("file is larger than %d bytes: %w", limit, tooLarge)
}
