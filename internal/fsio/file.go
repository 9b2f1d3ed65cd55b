package fsio

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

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

// Open is os.OpenFile. It leaves pending the wait for a named pipe's other end.
func Open(name string, flag int, perm fs.FileMode) (*File, *Pending[*File], error) {
	f, err := openNow(name, flag, perm)
	switch {
	case flag&unix.O_NONBLOCK != 0:
	case opensLater(name, err):
		return nil, &Pending[*File]{finish: func(ctx context.Context) (*File, error) { return openLater(ctx, name, flag, perm) }}, nil
	case err == nil && flag&unix.O_ACCMODE == unix.O_RDONLY && f.isFIFO():
		return nil, &Pending[*File]{file: f, finish: f.awaitWriter}, nil
	}
	return f, nil, err
}

func openNow(name string, flag int, perm fs.FileMode) (*File, error) {
	file, err := os.OpenFile(name, flag|unix.O_NONBLOCK|unix.O_NOCTTY, perm)
	if err != nil {
		return nil, err
	}
	return newFile(file), nil
}

func newFile(file *os.File) *File {
	f := &File{File: file}
	f.control(func(fd int) {
		var st unix.Stat_t
		_ = unix.Fstat(fd, &st) // a file of no known kind is not a stream
		kind := st.Mode & unix.S_IFMT
		if kind != unix.S_IFIFO && kind != unix.S_IFCHR {
			return
		}
		f.pollable = file.SetDeadline(time.Time{}) == nil && (kind != unix.S_IFIFO || sys.GoPollsFIFOs)
		_, notTerminal := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		f.stream = f.pollable || kind == unix.S_IFIFO || notTerminal == nil
		if !f.stream {
			_ = unix.SetNonblock(fd, false) // nothing could say when to try such a device again
		}
	})
	return f
}

// opensLater reports whether a blocking open would have waited instead of failing with
// err: for a named pipe's reader, or for another process to give up its lease.
func opensLater(name string, err error) bool {
	if errors.Is(err, unix.ENXIO) {
		info, statErr := os.Stat(name)
		return statErr == nil && info.Mode()&fs.ModeNamedPipe != 0
	}
	return errors.Is(err, unix.EAGAIN)
}

func openLater(ctx context.Context, name string, flag int, perm fs.FileMode) (f *File, err error) {
	cancelled := retry(ctx, func() bool {
		f, err = openNow(name, flag, perm)
		return !opensLater(name, err)
	})
	if cancelled != nil {
		return nil, cancelled
	}
	return f, err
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

// withBlocking is for the streams that Go's poller leaves out, as on macOS.
func (f *File) withBlocking(ctx context.Context, op string, move func(*sys.Blocking) error) (err error) {
	var b *sys.Blocking
	f.control(func(fd int) { b, err = sys.NewBlocking(fd) })
	if err == nil {
		defer b.Close()
		defer onCancel(ctx, b.Interrupt)()
		cancelled := retry(ctx, func() bool {
			err = move(b)
			return !errors.Is(err, unix.EAGAIN)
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

// awaitWriter returns f once the named pipe has or has had a writer, or else closes it.
// Until then a read would take the lack of one for the end.
func (f *File) awaitWriter(ctx context.Context) (*File, error) {
	err := retry(ctx, func() (found bool) {
		f.control(func(fd int) { f.unread, found = sys.FindWriter(fd) })
		return found
	})
	if err != nil {
		_ = f.Close() // never used
		return nil, err
	}
	return f, nil
}

func (f *File) isFIFO() bool {
	if !f.stream {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&fs.ModeNamedPipe != 0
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
