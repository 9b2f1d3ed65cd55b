package evloop

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/evloop/evloop/internal/fsio"
)

// Stat describes the named file, following symbolic links, like [os.Stat].
//
// Like every file operation it runs on the pool, in the slots of [Submit], and is not
// ordered with the others. What the system reports is a [*fs.PathError]. The end of
// ctx drops an operation that is still queued, but cannot interrupt a wait for the disk.
// A wait for another process, at a named pipe or a terminal, counts as a [Go] call
// instead of taking a slot, and ends with ctx.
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
	startOpening(ctx, l, site{"ReadFile", funcPC(done)}, func(running context.Context) ([]byte, *fsio.Pending[[]byte], error) {
		return fsio.ReadFile(running, name, fsio.Limit{Bytes: l.opts.MaxReadFile, Err: ErrBufferFull})
	}, done)
}

// WriteFile creates or truncates the named file and writes data to it, like
// [os.WriteFile]. Data is not copied: leave it unchanged until done is called.
// Without a done, a failure goes to the logger.
func (l *Loop) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode, done func(error)) {
	startOpening(ctx, l, site{"WriteFile", funcPC(done)}, func(running context.Context) (int, *fsio.Pending[int], error) {
		return fsio.WriteFile(running, name, data, perm)
	}, func(_ int, err error) {
		if done == nil {
			l.logFileLoss(name, err)
		} else {
			done(err)
		}
	})
}

func startFileJob[T any](ctx context.Context, l *Loop, where string, done func(T, error), work func(context.Context) (T, error)) {
	startJob(ctx, l, laneBlocking, site{where, funcPC(done)}, work, done)
}

// startOpening starts a job that opens a file by name. What begin leaves pending may wait
// for ever, so it follows on a goroutine of its own.
func startOpening[T any](ctx context.Context, l *Loop, at site, begin func(context.Context) (T, *fsio.Pending[T], error), done func(T, error)) {
	var rest *fsio.Pending[T]
	finish := func(value T, err error) {
		if rest != nil {
			rest.Abandon()
		}
		if done != nil {
			done(value, err)
		} else {
			l.logUnclaimed(at, err)
		}
	}
	startJob(ctx, l, laneBlocking, at, func(running context.Context) (value T, err error) {
		value, rest, err = begin(running)
		return value, orCancelCause(ctx, err)
	}, func(value T, err error) {
		if rest == nil {
			finish(value, err)
			return
		}
		startJob(ctx, l, noLane, at, func(running context.Context) (T, error) {
			pending := rest
			rest = nil
			value, err := pending.Finish(running)
			return value, orCancelCause(ctx, err)
		}, finish)
	})
}

// cancelCause returns why the context of a job that was started with ctx has ended.
func cancelCause(ctx context.Context) error { return cmp.Or(ctx.Err(), ErrClosed) }

// orCancelCause returns the error of a job's work, with its cause if it is a cancellation.
func orCancelCause(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) {
		return cancelCause(ctx)
	}
	return err
}

// logFileLoss reports a failure to write, if err is one, that no callback will hear of.
// A write that its own context cancelled is no failure.
func (l *Loop) logFileLoss(name string, err error) {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return
	}
	l.logger().Error("evloop: writing a file failed", "file", name, "error", err)
	l.noteLoss("evloop: writing %s: %w", name, err)
}
