package evloop

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/evloop/evloop/internal/fsio"
	"github.com/evloop/evloop/internal/queue"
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

// File is an open file whose operations run on the pool, as [Loop.Stat] describes.
// Any number may be in flight, and they take effect in the order they were started, with
// two exceptions. ReadAt and WriteAt overlap with each other, and with a Sync that has
// begun. On a pipe or terminal, reads keep an order of their own, so that waiting for
// input holds up no output. A buffer belongs to its operation until done is called,
// even if the context ends earlier.
//
// A file is active while it has operations in flight. Those keep the loop alive,
// whether or not the file is referenced; an idle file never does.
type File struct {
	handle
	file     *fsio.File
	openedBy uintptr
	users    int   // operations in flight, which the descriptor must outlive
	cause    error // why it is closing
	lastLoss error // so that a queue of writes that fail for one reason is logged once
	ops      fileOpQueue
	reads    fileOpQueue // of a pipe or terminal
}

// Open opens the named file for reading. See [Loop.OpenFile].
func (l *Loop) Open(ctx context.Context, name string, done func(*File, error)) {
	l.openFile(ctx, "Open", name, os.O_RDONLY, 0, done)
}

// OpenFile opens the named file, with the flags and permissions of [os.OpenFile].
// If done is nil, or by the time it is called ctx has ended or the loop is closing,
// the file is closed again and done gets only the error.
//
// Opening a named pipe waits for its other end, unless flag has O_NONBLOCK.
func (l *Loop) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode, done func(*File, error)) {
	l.openFile(ctx, "OpenFile", name, flag, perm, done)
}

func (l *Loop) openFile(ctx context.Context, where, name string, flag int, perm fs.FileMode, done func(*File, error)) {
	at := site{where, funcPC(done)}
	open := func(context.Context) (*fsio.File, *fsio.Pending[*fsio.File], error) {
		return fsio.Open(name, flag, perm)
	}
	startOpening(ctx, l, at, open, func(file *fsio.File, err error) {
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
		} else {
			l.logUnclaimed(at, err)
		}
	})
}

// Name returns the name that the file was opened with.
func (f *File) Name() string { return f.file.Name() }

// ReadAt fills p from offset off. If the file ends first, done gets the count and [io.EOF].
func (f *File) ReadAt(ctx context.Context, p []byte, off int64, done func(int, error)) {
	f.start(ctx, &fileOp{kind: opReadAt, p: p, off: off, done: done, pc: funcPC(done)})
}

// WriteAt writes all of p at offset off, or fails. A file opened with O_APPEND takes
// [File.Write] instead. Without a done, a failure goes to the logger.
func (f *File) WriteAt(ctx context.Context, p []byte, off int64, done func(int, error)) {
	f.start(ctx, &fileOp{kind: opWriteAt, p: p, off: off, done: done, pc: funcPC(done)})
}

// Read reads up to len(p) bytes from the file's position, and advances it. At the end
// done gets 0 and [io.EOF].
func (f *File) Read(ctx context.Context, p []byte, done func(int, error)) {
	f.start(ctx, &fileOp{kind: opRead, p: p, done: done, pc: funcPC(done)})
}

// Write is [File.WriteAt] at the file's position, or at its end with O_APPEND.
func (f *File) Write(ctx context.Context, p []byte, done func(int, error)) {
	f.start(ctx, &fileOp{kind: opWrite, p: p, done: done, pc: funcPC(done)})
}

// Stat describes the file, as the operations started before it have left it.
func (f *File) Stat(ctx context.Context, done func(fs.FileInfo, error)) {
	op := &fileOp{kind: opStat, pc: funcPC(done)}
	if done != nil {
		op.done = func(_ int, err error) { done(op.info, err) }
	}
	f.start(ctx, op)
}

// Sync commits the writes started before it to stable storage. Without a done, a
// failure goes to the logger.
func (f *File) Sync(ctx context.Context, done func(error)) {
	op := &fileOp{kind: opSync, pc: funcPC(done)}
	if done != nil {
		op.done = func(_ int, err error) { done(err) }
	}
	f.start(ctx, op)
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

// isSettled reports whether the operations started so far have all taken effect.
func (f *File) isSettled() bool { return f.ops.running == 0 && f.ops.waiting.Len() == 0 }

// onceSettled calls fn, as no callback, after those operations or with why it cannot wait.
func (f *File) onceSettled(pc uintptr, fn func(error)) {
	f.start(context.Background(), &fileOp{kind: opTurn, done: func(_ int, err error) { fn(err) }, pc: pc})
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

type fileOpKind uint8

const (
	opReadAt fileOpKind = iota
	opWriteAt
	opRead
	opWrite
	opStat
	opSync
	opTurn // does nothing but wait for those before it
)

var fileOpNames = [...]string{"File.ReadAt", "File.WriteAt", "File.Read", "File.Write", "File.Stat", "File.Sync", "SendFile"}

func (k fileOpKind) hasOffset() bool  { return k == opReadAt || k == opWriteAt }
func (k fileOpKind) atPosition() bool { return k == opRead || k == opWrite }
func (k fileOpKind) writes() bool     { return k == opWriteAt || k == opWrite || k == opSync }

// fileOp is a job on an open file. It carries its arguments, to be one allocation.
type fileOp struct {
	jobContext
	file *File
	kind fileOpKind
	p    []byte
	off  int64
	done func(int, error)
	pc   uintptr // of the user's done
	next *fileOp // in the same job

	n    int
	info fs.FileInfo
	err  error
}

func (f *File) start(ctx context.Context, op *fileOp) {
	op.file, op.Context = f, ctx
	err := f.loop.checkStart(ctx, fileOpNames[op.kind])
	q := op.queue()
	switch {
	case f.closed:
		err = ErrClosed
	case err != nil:
	case q.waiting.Len() >= defaultQueueLimit:
		err = ErrQueueFull
	case q.waiting.Len() == 0 && q.allows(op):
		f.use()
		q.launch(op)
		return
	default:
		f.use()
		q.push(op)
		return
	}
	if op.done == nil && !op.kind.writes() {
		f.loop.logRefusal(op.site(), err)
	} else if f.loop.allowWork() {
		op.err = err
		f.later(op.report)
	}
}

func (op *fileOp) site() site { return site{fileOpNames[op.kind], op.pc} }

// mayWait reports whether the operation depends on another process.
func (op *fileOp) mayWait() bool { return op.kind.atPosition() && op.file.file.IsStream() }

func (op *fileOp) queue() *fileOpQueue {
	if op.kind == opRead && op.mayWait() {
		return &op.file.reads
	}
	return &op.file.ops
}

func (op *fileOp) callWork() error {
	running, file := &op.jobContext, op.file.file
	for o := op; o != nil; o = o.next {
		if o != op && o.Context.Err() != nil {
			o.err = o.Context.Err()
			continue
		}
		switch o.kind {
		case opReadAt:
			o.n, o.err = file.ReadAt(o.p, o.off)
		case opWriteAt:
			o.n, o.err = file.WriteAt(o.p, o.off)
		case opRead:
			o.n, o.err = file.ReadContext(running, o.p)
		case opWrite:
			o.n, o.err = file.WriteContext(running, o.p)
		case opStat:
			o.info, o.err = file.Stat()
		case opSync:
			o.err = file.Sync()
		}
		o.err = orCancelCause(o.Context, o.err)
	}
	return nil
}

// callDone gets an error only if the job did not run.
func (op *fileOp) callDone(_ *Loop, _ uintptr, err error) {
	op.next.completeLater(err)
	q := op.queue()
	q.running--
	q.exclusive = false
	q.advance()
	op.err = cmp.Or(err, op.err)
	op.complete()
}

// completeLater completes op, which may be nil, and the rest of its job, each as an item of
// its own in the pending queue. An error replaces their results.
func (op *fileOp) completeLater(err error) {
	for o := op; o != nil; o = o.next {
		o.err = cmp.Or(err, o.err)
		o.file.later(o.complete)
	}
}

func (op *fileOp) complete() {
	op.file.release()
	op.report()
}

func (op *fileOp) report() {
	f, l := op.file, op.file.loop
	switch {
	case op.kind == opTurn:
		op.done(0, op.err)
	case op.done != nil:
		l.invoke(op.pc, func() { op.done(op.n, op.err) })
	case !op.kind.writes():
		l.logUnclaimed(op.site(), op.err)
	case !errors.Is(op.err, f.lastLoss):
		f.lastLoss = op.err
		l.logFileLoss(f.Name(), op.err)
	}
}

// Reads and writes that wait in a row share a job, up to these limits. A trip through
// the loop for each would allow a busy one only a few in every tick.
const (
	maxFileBatch      = 256
	maxFileBatchBytes = 1 << 20
)

// fileOpQueue starts a file's operations in order.
type fileOpQueue struct {
	waiting   queue.List[*queuedFileOp]
	running   int  // jobs
	exclusive bool // the one job lets no other begin
}

// queuedFileOp is an operation that waits for earlier ones.
type queuedFileOp struct {
	request
	place queue.Node[*queuedFileOp]
	op    *fileOp
}

func (w *queuedFileOp) cancel(cause error) { w.op.queue().remove(w).completeLater(cause) }

func (q *fileOpQueue) allows(op *fileOp) bool {
	return q.running == 0 || op.kind.hasOffset() && !q.exclusive
}

func (q *fileOpQueue) push(op *fileOp) {
	w, l := &queuedFileOp{op: op}, op.file.loop
	w.place.Value = w
	q.waiting.PushBack(&w.place)
	l.requests.begin(w, op.site())
	l.watch(op.Context, &w.request)
}

func (q *fileOpQueue) remove(w *queuedFileOp) *fileOp {
	q.waiting.Remove(&w.place)
	w.op.file.loop.requests.end(&w.request)
	return w.op
}

// advance launches the operations whose turn has come.
func (q *fileOpQueue) advance() {
	for q.waiting.Len() > 0 && q.allows(q.waiting.Front().Value.op) {
		op := q.remove(q.waiting.Front().Value)
		if op.kind.atPosition() && !op.mayWait() {
			q.gather(op)
		}
		q.launch(op)
	}
}

// gather adds to first's job those behind it that the same context cancels.
func (q *fileOpQueue) gather(first *fileOp) {
	last, size := first, len(first.p)
	for n := 1; n < maxFileBatch && q.waiting.Len() > 0; n++ {
		w := q.waiting.Front().Value
		size += len(w.op.p)
		if !w.op.kind.atPosition() || size > maxFileBatchBytes || w.op.Context.Done() != first.Context.Done() {
			return
		}
		last.next = q.remove(w)
		last = last.next
	}
}

func (q *fileOpQueue) launch(op *fileOp) {
	if op.kind == opTurn {
		op.completeLater(nil)
		return
	}
	lane := laneBlocking
	if op.mayWait() {
		lane = noLane
	}
	_, err := op.file.loop.launch(op.Context, lane, op.site(), op)
	if err != nil {
		op.completeLater(err)
		return
	}
	q.running++
	q.exclusive = !op.kind.hasOffset() && op.kind != opSync
}
