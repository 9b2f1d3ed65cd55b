//go:build unix

package fsio

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

// ReadFile is os.ReadFile with a limit and a context. It makes four system calls for
// a small file, where package os, which offers every file to its poller, makes ten.
func ReadFile(ctx context.Context, name string, limit Limit) ([]byte, *Pending[[]byte], error) {
	fd, err := sys.Retry(func() (int, error) {
		return syscall.Open(name, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC|syscall.O_NOCTTY, 0)
	})
	if err != nil && !opensLater(name, err) {
		return nil, nil, pathError("open", name, err)
	}
	var st syscall.Stat_t
	if err != nil || syscall.Fstat(fd, &st) == nil && st.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return nil, then(reopen(name, fd, err == nil), limit.readAndClose), nil
	}
	defer syscall.Close(fd)
	data, err := limit.readAll(ctx, name, st.Size, func(p []byte) (int, error) {
		n, err := sys.Retry(func() (int, error) { return syscall.Read(fd, p) })
		return n, pathError("read", name, err)
	})
	return data, nil, err
}

// reopen completes ReadFile's open, which failed for now or gave fd, no regular file.
func reopen(name string, fd int, haveFD bool) *Pending[*File] {
	if !haveFD {
		return &Pending[*File]{finish: func(ctx context.Context) (*File, error) { return openLater(ctx, name, os.O_RDONLY, 0) }}
	}
	f := newFile(os.NewFile(uintptr(fd), name))
	if f.isFIFO() {
		return &Pending[*File]{file: f, finish: f.awaitWriter}
	}
	return opened(f)
}

// Open is os.OpenFile. It leaves pending the wait for a named pipe's other end.
func Open(name string, flag int, perm fs.FileMode) (*File, *Pending[*File], error) {
	f, err := openNow(name, flag, perm)
	switch {
	case flag&syscall.O_NONBLOCK != 0:
	case opensLater(name, err):
		return nil, &Pending[*File]{finish: func(ctx context.Context) (*File, error) { return openLater(ctx, name, flag, perm) }}, nil
	case err == nil && flag&(os.O_WRONLY|os.O_RDWR) == 0 && f.isFIFO():
		return nil, &Pending[*File]{file: f, finish: f.awaitWriter}, nil
	}
	return f, nil, err
}

func openNow(name string, flag int, perm fs.FileMode) (*File, error) {
	file, err := os.OpenFile(name, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, perm)
	if err != nil {
		return nil, err
	}
	return newFile(file), nil
}

func newFile(file *os.File) *File {
	f := &File{File: file}
	f.control(func(fd int) {
		var st syscall.Stat_t
		_ = syscall.Fstat(fd, &st) // a file of no known kind is not a stream
		kind := st.Mode & syscall.S_IFMT
		if kind != syscall.S_IFIFO && kind != syscall.S_IFCHR {
			return
		}
		f.pollable = file.SetDeadline(time.Time{}) == nil && (kind != syscall.S_IFIFO || sys.GoPollsFIFOs)
		f.stream = f.pollable || kind == syscall.S_IFIFO || sys.IsTerminal(fd)
		if !f.stream {
			_ = syscall.SetNonblock(fd, false) // nothing could say when to try such a device again
		}
	})
	return f
}

// opensLater reports whether a blocking open would have waited instead of failing with
// err: for a named pipe's reader, or for another process to give up its lease.
func opensLater(name string, err error) bool {
	if errors.Is(err, syscall.ENXIO) {
		info, statErr := os.Stat(name)
		return statErr == nil && info.Mode()&fs.ModeNamedPipe != 0
	}
	return errors.Is(err, syscall.EAGAIN)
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
