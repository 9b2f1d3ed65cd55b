package evloop

import (
	"cmp"
	"context"
	"io/fs"
	"os"
)

// File is an open file whose operations run on the pool, as [Loop.Stat] describes.
// Any number may be in flight, and they are not ordered: start one that depends on
// another from that one's done. A buffer belongs to its operation until done is called,
// even if the context ends earlier.
//
// A file is active while it has operations in flight. Those keep the loop alive,
// whether or not the file is referenced; an idle file never does.
type File struct {
	handle
	file     *os.File
	openedBy uintptr
	users    int   // operations in flight, which the descriptor must outlive
	cause    error // why it is closing
}

// Open opens the named file for reading. See [Loop.OpenFile].
func (l *Loop) Open(ctx context.Context, name string, done func(*File, error)) {
	l.openFile(ctx, "Open", name, os.O_RDONLY, 0, done)
}

// OpenFile opens the named file, with the flags and permissions of [os.OpenFile].
// If done is nil, or by the time it is called ctx has ended or the loop is closing,
// the file is closed again and done gets only the error.
func (l *Loop) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode, done func(*File, error)) {
	l.openFile(ctx, "OpenFile", name, flag, perm, done)
}

func (l *Loop) openFile(ctx context.Context, where, name string, flag int, perm fs.FileMode, done func(*File, error)) {
	at := site{where, funcPC(done)}
	open := func(context.Context) (*os.File, error) { return os.OpenFile(name, flag, perm) }
	startJob(ctx, l, laneBlocking, at, open, func(file *os.File, err error) {
		var f *File
		if err == nil {
			f = &File{handle: handle{loop: l}, file: file, openedBy: at.pc}
			l.registry.add(f)
			err = l.checkStart(ctx, where)
			if err != nil || done == nil {
				f.abort(nil)
				f = nil
			}
		}
		if done != nil {
			done(f, err)
		}
	})
}

// Name returns the name that the file was opened with.
func (f *File) Name() string { return f.file.Name() }

// ReadAt fills p from offset off. If the file ends first, done gets the count and [io.EOF].
func (f *File) ReadAt(ctx context.Context, p []byte, off int64, done func(int, error)) {
	startFileOp(ctx, f, site{"File.ReadAt", funcPC(done)}, (*os.File).ReadAt, p, off, done)
}

// WriteAt writes all of p at offset off, or fails. A file opened with O_APPEND takes
// [File.Write] instead. Without a done, a failure goes to the logger.
func (f *File) WriteAt(ctx context.Context, p []byte, off int64, done func(int, error)) {
	startFileOp(ctx, f, site{"File.WriteAt", funcPC(done)}, (*os.File).WriteAt, p, off, orLogLoss(f.loop, f.Name(), done))
}

// Read reads up to len(p) bytes from the file's position, and advances it. At the end
// done gets 0 and [io.EOF].
func (f *File) Read(ctx context.Context, p []byte, done func(int, error)) {
	read := func(file *os.File, p []byte, _ int64) (int, error) { return file.Read(p) }
	startFileOp(ctx, f, site{"File.Read", funcPC(done)}, read, p, 0, done)
}

// Write is [File.WriteAt] at the file's position, or at its end with O_APPEND.
func (f *File) Write(ctx context.Context, p []byte, done func(int, error)) {
	write := func(file *os.File, p []byte, _ int64) (int, error) { return file.Write(p) }
	startFileOp(ctx, f, site{"File.Write", funcPC(done)}, write, p, 0, orLogLoss(f.loop, f.Name(), done))
}

// Stat describes the file.
func (f *File) Stat(ctx context.Context, done func(fs.FileInfo, error)) {
	stat := func(file *os.File, _ []byte, _ int64) (fs.FileInfo, error) { return file.Stat() }
	startFileOp(ctx, f, site{"File.Stat", funcPC(done)}, stat, nil, 0, done)
}

// Sync commits the writes that have completed to stable storage. Without a done, a
// failure goes to the logger.
func (f *File) Sync(ctx context.Context, done func(error)) {
	sync := func(file *os.File, _ []byte, _ int64) (struct{}, error) { return struct{}{}, file.Sync() }
	startFileOp(ctx, f, site{"File.Sync", funcPC(done)}, sync, nil, 0, orLogLoss(f.loop, f.Name(), withoutResult(done)))
}

// Close lets the operations in flight finish and then closes the file, on the pool.
// Later operations fail with [ErrClosed]. Some file systems report a failed write only
// now; that error goes to the close callback, or else to the logger. See [Handle].
func (f *File) Close() error { return closeNow(f) }

func (f *File) abort(cause error) {
	f.closed, f.cause = true, cause
	f.closeIfUnused()
}

func (f *File) site() site { return site{"file", f.openedBy} }

// use keeps the descriptor open until release.
func (f *File) use() {
	f.users++
	f.setActive(true)
}

func (f *File) release() {
	f.users--
	f.setActive(f.users > 0)
	f.closeIfUnused()
}

func (f *File) closeIfUnused() {
	if !f.closed || f.users > 0 {
		return
	}
	j := &fileCloser{file: f}
	if l := f.loop; l.isOpen() {
		_, err := l.launch(context.Background(), laneBlocking, site{"File.Close", f.openedBy}, j)
		if err == nil {
			return
		}
	}
	j.callDone(f.loop, 0, nil)
}

// fileCloser is the job that closes a file, which can block while writes are flushed.
type fileCloser struct {
	jobContext
	file *File
	ran  bool
}

func (j *fileCloser) callWork() error {
	j.ran = true
	return j.file.file.Close()
}

func (j *fileCloser) callDone(l *Loop, _ uintptr, err error) {
	if !j.ran { // the loop is closing or the pool's queue is full, and a leak would be worse
		err = j.callWork()
	}
	f := j.file
	if f.onClose == nil {
		l.logFileLoss(f.Name(), err)
	}
	f.finish(cmp.Or(err, f.cause))
}

// fileOp is a job on an open file. It carries its arguments, to be one allocation.
type fileOp[T any] struct {
	jobContext
	file  *File
	work  func(file *os.File, p []byte, off int64) (T, error)
	p     []byte
	off   int64
	done  func(T, error)
	value T
}

func startFileOp[T any](ctx context.Context, f *File, at site, work func(*os.File, []byte, int64) (T, error), p []byte, off int64, done func(T, error)) {
	err := f.loop.checkStart(ctx, at.kind)
	if f.closed {
		err = ErrClosed
	}
	if err == nil {
		op := &fileOp[T]{file: f, work: work, p: p, off: off, done: done}
		_, err = f.loop.launch(ctx, laneBlocking, at, op)
	}
	if err == nil {
		f.use()
		return
	}
	if done != nil && f.loop.allowWork() {
		var zero T
		f.later(func() { f.loop.invoke(funcPC(done), func() { done(zero, err) }) })
	}
}

func (op *fileOp[T]) callWork() (err error) {
	op.value, err = op.work(op.file.file, op.p, op.off)
	return err
}

func (op *fileOp[T]) callDone(l *Loop, pc uintptr, err error) {
	op.file.release()
	if op.done != nil {
		l.invoke(pc, func() { op.done(op.value, err) })
	}
}
