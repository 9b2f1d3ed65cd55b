// Package fsio is the blocking work behind the loop's file operations.
//
// It tells waiting for a disk, which ends, from waiting for another process, which may
// not. A function that takes a name does the first, and returns the second as a Pending.
package fsio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
)

// A Pending is the rest of an operation. Exactly one of its methods must be called.
type Pending[T any] struct {
	file   *File // open already, if not nil
	finish func(context.Context) (T, error)
}

// Finish completes the operation, or gives up as soon as ctx ends.
func (p *Pending[T]) Finish(ctx context.Context) (T, error) { return p.finish(ctx) }

// Abandon releases what the operation holds. It does not block.
func (p *Pending[T]) Abandon() {
	if p.file != nil {
		_ = p.file.Close() // never used
	}
}

// opened is a Pending for a file that needs no more waiting to be open.
func opened(f *File) *Pending[*File] {
	return &Pending[*File]{file: f, finish: func(context.Context) (*File, error) { return f, nil }}
}

// then makes use follow an open. Use must close the file.
func then[T any](open *Pending[*File], use func(context.Context, *File) (T, error)) *Pending[T] {
	return &Pending[T]{file: open.file, finish: func(ctx context.Context) (none T, err error) {
		f, err := open.Finish(ctx)
		if err != nil {
			return none, err
		}
		return use(ctx, f)
	}}
}

// WriteFile is os.WriteFile. It returns how much it wrote.
func WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) (int, *Pending[int], error) {
	write := func(ctx context.Context, f *File) (int, error) {
		n, err := f.WriteContext(ctx, data)
		return n, cmp.Or(err, f.Close())
	}
	f, open, err := Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	switch {
	case err != nil:
		return 0, nil, err
	case open != nil:
		return 0, then(open, write), nil
	case f.stream:
		return 0, then(opened(f), write), nil
	}
	n, err := write(ctx, f)
	return n, nil, err
}

// A Limit is the most that ReadFile reads, and what its error wraps for a larger file.
type Limit struct {
	Bytes int
	Err   error
}

func (limit Limit) readAndClose(ctx context.Context, f *File) ([]byte, error) {
	defer f.Close()
	var size int64
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	return limit.readAll(ctx, f.Name(), size, func(p []byte) (int, error) {
		n, err := f.ReadContext(ctx, p)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return n, err
	})
}

// readStep bounds one read, so that a large file notices its context.
const readStep = 8 << 20

// readAll calls read until it gives nothing. Expected is the file's size, or 0 if that is
// unknown, as it also is for the files of /proc.
func (limit Limit) readAll(ctx context.Context, name string, expected int64, read func([]byte) (int, error)) ([]byte, error) {
	most := min(limit.Bytes, math.MaxInt-1)
	var data []byte
	for size := expected; size <= int64(most); size = int64(len(data)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if data == nil {
			// The spare byte shows whether the file has grown, without a further read.
			data = make([]byte, 0, max(size+1, 512))
		} else if len(data) == cap(data) {
			data = slices.Grow(data, min(len(data), most-len(data)+1))
		}
		room := data[len(data):cap(data)]
		room = room[:min(len(room), readStep)]
		n, err := read(room)
		if err != nil {
			return nil, err
		}
		data = data[:len(data)+n]
		if n == 0 || n < len(room) && int64(len(data)) == expected {
			return data, nil
		}
	}
	return nil, pathError("read", name, fmt.Errorf("file is larger than %d bytes: %w", most, limit.Err))
}
