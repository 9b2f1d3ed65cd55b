//go:build !unix

package fsio

import (
	"context"
	"io/fs"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// ReadFile is os.ReadFile with a limit and a context.
func ReadFile(ctx context.Context, name string, limit Limit) ([]byte, *Pending[[]byte], error) {
	f, _, err := Open(name, os.O_RDONLY, 0)
	switch {
	case err != nil:
		return nil, nil, err
	case f.isDir():
		_ = f.Close() // never used
		return nil, nil, pathError("read", name, syscall.EISDIR)
	case f.stream:
		return nil, then(opened(f), limit.readAndClose), nil
	}
	data, err := limit.readAndClose(ctx, f)
	return data, nil, err
}

// Open is os.OpenFile, which here never waits for another process.
func Open(name string, flag int, perm fs.FileMode) (*File, *Pending[*File], error) {
	file, err := os.OpenFile(name, flag, perm)
	if err != nil {
		return nil, nil, err
	}
	f := &File{File: file}
	f.control(func(fd int) { f.stream = sys.IsTerminal(fd) })
	if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		f.stream = true
	}
	return f, nil, nil
}

func (f *File) isDir() bool {
	info, err := f.Stat()
	return err == nil && info.IsDir()
}
