package fsio

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/sys"
)

// A File is an open file whose waits for another process can be cancelled.
type File struct {
	*os.File
	stream   bool
	pollable bool   // by Go's poller, so that a deadline ends a wait
	unread   []byte // taken from a named pipe to learn whether it has a writer
}

// retry calls try, ever less often, until it returns true or ctx ends. Only a blocking
// open is told of a named pipe's other end, and nothing can interrupt that.
func retry(ctx context.Context, try func() bool) error {
	const shortest, longest = time.Millisecond, 50 * time.Millisecond
	for delay := shortest; !try(); delay = backoff.Next(delay, shortest, longest) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
	return nil
}

// IsStream reports whether the file is a pipe, a terminal or the like. Such a file has no
// position, and reading or writing it may wait for ever.
func (f *File) IsStream() bool { return f.stream }

// ReadContext is Read, which on a stream ends with ctx. Calls must not overlap.
func (f *File) ReadContext(ctx context.Context, p []byte) (n int, err error) {
	switch {
	case !f.stream || len(p) == 0:
		return f.Read(p)
	case len(f.unread) > 0:
		n = copy(p, f.unread)
		f.unread = f.unread[n:]
		return n, nil
	case f.pollable:
		return withDeadline(ctx, f.SetReadDeadline, f.Read, p)
	}
	err = f.withBlocking(ctx, "read", func(b *sys.Blocking) (err error) {
		n, err = b.Read(p)
		return err
	})
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

// WriteContext is Write, which on a stream ends with ctx. Calls must not overlap.
func (f *File) WriteContext(ctx context.Context, p []byte) (n int, err error) {
	switch {
	case !f.stream || len(p) == 0:
		return f.Write(p)
	case f.pollable:
		return withDeadline(ctx, f.SetWriteDeadline, f.Write, p)
	}
	for n < len(p) && err == nil {
		err = f.withBlocking(ctx, "write", func(b *sys.Blocking) error {
			wrote, err := b.Write(p[n:])
			n += wrote
			return err
		})
	}
	return n, err
}

func withDeadline(ctx context.Context, set func(time.Time) error, move func([]byte) (int, error), p []byte) (int, error) {
	defer set(time.Time{}) //nolint:errcheck // it fails only on a closed file
	defer onCancel(ctx, func() { _ = set(time.Unix(1, 0)) })()
	n, err := move(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = ctx.Err()
	}
	return n, err
}

// withBlocking is for the streams that Go's poller leaves out, as on macOS and Windows.
func (f *File) withBlocking(ctx context.Context, op string, move func(*sys.Blocking) error) (err error) {
	var b *sys.Blocking
	f.control(func(fd int) { b, err = sys.NewBlocking(fd) })
	if err == nil {
		defer b.Close()
		defer onCancel(ctx, b.Interrupt)()
		cancelled := retry(ctx, func() bool {
			err = move(b)
			return !errors.Is(err, syscall.EAGAIN)
		})
		if cancelled != nil {
			return cancelled
		}
	}
	return pathError(op, f.Name(), err)
}

// onCancel calls fn if ctx ends before stop. Once stop has returned, fn is not running.
func onCancel(ctx context.Context, fn func()) (stop func()) {
	returned := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		fn()
		close(returned)
	})
	return func() {
		if !prevent() {
			<-returned
		}
	}
}

// control lends fn the descriptor, of a file that is open.
func (f *File) control(fn func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { fn(int(fd)) })
	}
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
