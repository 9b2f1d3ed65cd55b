package evloop

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Stat describes the named file, following symbolic links, like [os.Stat].
//
// Like every file operation it runs on the pool, in the slots of [Submit], and is not
// ordered with the others. What the system reports is a [*fs.PathError]. The end of
// ctx drops an operation that is still queued, but cannot interrupt a system call.
func (l *Loop) Stat(ctx context.Context, name string, done func(fs.FileInfo, error)) {
	startFileJob(ctx, l, "Stat", done, func(context.Context) (fs.FileInfo, error) { return os.Stat(name) })
}

// ReadDir lists the named directory, sorted by name, like [os.ReadDir]. An entry's
// Info method goes to the disk, so on the loop use [Loop.Stat] instead.
func (l *Loop) ReadDir(ctx context.Context, name string, done func([]fs.DirEntry, error)) {
	startFileJob(ctx, l, "ReadDir", done, func(context.Context) ([]fs.DirEntry, error) { return os.ReadDir(name) })
}

// ReadFile reads the whole of the named file, like [os.ReadFile]. The bytes are done's
// to keep. A file above [Options.MaxReadFile] fails with [ErrBufferFull].
func (l *Loop) ReadFile(ctx context.Context, name string, done func([]byte, error)) {
	startFileJob(ctx, l, "ReadFile", done, func(running context.Context) ([]byte, error) {
		data, err := readFile(running, name, l.opts.MaxReadFile)
		if err != nil && running.Err() != nil {
			err = interruption(ctx)
		}
		return data, err
	})
}

// WriteFile creates or truncates the named file and writes data to it, like
// [os.WriteFile]. Data is not copied: leave it unchanged until done is called.
// Without a done, a failure goes to the logger.
func (l *Loop) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode, done func(error)) {
	at := site{"WriteFile", funcPC(done)}
	startJob(ctx, l, laneBlocking, at, func(context.Context) (struct{}, error) {
		return struct{}{}, os.WriteFile(name, data, perm)
	}, orLogLoss(l, name, withoutResult(done)))
}

func startFileJob[T any](ctx context.Context, l *Loop, where string, done func(T, error), work func(context.Context) (T, error)) {
	startJob(ctx, l, laneBlocking, site{where, funcPC(done)}, work, done)
}

// interruption returns why the context of a job that was started with ctx has ended.
func interruption(ctx context.Context) error { return cmp.Or(ctx.Err(), ErrClosed) }

// orLogLoss returns the done of a write, or for nil one that keeps a failure from
// passing in silence.
func orLogLoss[T any](l *Loop, name string, done func(T, error)) func(T, error) {
	if done != nil {
		return done
	}
	return func(_ T, err error) { l.logFileLoss(name, err) }
}

// logFileLoss reports a failure to write, if err is one, that no callback will hear of.
func (l *Loop) logFileLoss(name string, err error) {
	if err == nil {
		return
	}
	l.logger().Error("evloop: writing a file failed", "file", name, "error", err)
	l.noteLoss("evloop: writing %s: %w", name, err)
}

// readStep bounds one read, so that a large file notices its context.
const readStep = 8 << 20

// readFile is os.ReadFile with a limit and a context. It makes four system calls for
// a small file, where package os, which offers every file to its poller, makes ten.
func readFile(ctx context.Context, name string, limit int) ([]byte, error) {
	fd, err := sys.Retry(func() (int, error) { return unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOCTTY, 0) })
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	data, err := readAll(ctx, fd, limit)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return data, nil
}

func readAll(ctx context.Context, fd, limit int) ([]byte, error) {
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
	return nil, fmt.Errorf("file is larger than %d bytes: %w", limit, ErrBufferFull)
}
