package evloop

import (
	"cmp"
	"context"
	"io/fs"
	"os"

	"github.com/evloop/evloop/internal/fsio"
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
		data, err := fsio.ReadFile(running, name, l.opts.MaxReadFile, ErrBufferFull)
		if err != nil && running.Err() != nil {
			err = cancelCause(ctx)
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

// cancelCause returns why the context of a job that was started with ctx has ended.
func cancelCause(ctx context.Context) error { return cmp.Or(ctx.Err(), ErrClosed) }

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
