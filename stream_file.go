package evloop

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"

	"github.com/evloop/evloop/internal/transport"
)

// copyStep is the buffer of a file that has to be copied.
const copyStep = 128 << 10

// fileMark is a SendFile in progress, and a barrier in the stream's output. It sends the
// file in steps. Each is a job that reads the next part: into a buffer, or straight into
// the socket for as long as that has room.
type fileMark struct {
	request
	stream          *Stream
	file            *File
	off, left, sent int64
	toEnd           bool
	done            func(int64, error)

	early  bool // the file has yet to finish the operations that were started first
	copies bool // by reading and writing, not with sendfile
	buf    []byte
	unsent []byte // of buf
	step   *job   // the one that is out
	full   bool   // the last one filled the socket
}

// SendFile sends n bytes of f, from offset off; a negative n means up to its end.
// Then done gets the count, once the kernel has taken them all. Memory use is
// constant, the disk is read on the pool, and no slot is held while the peer is slow.
//
// The file takes its place in the output like a Write. Later writes, files, Flush,
// CloseWrite and Close follow it, and so does f.Close; f's position is not used.
// Until it is sent, the stream counts as above high water. It has what the writes to f that
// were started earlier put there. Later ones do not wait for the peer, and may show too.
//
// A failure, a file that ends before n bytes ([io.ErrUnexpectedEOF]) or the end of ctx
// aborts the stream, so that a cut transfer never looks whole. After Close or
// CloseWrite, done gets [ErrClosed] and the stream is left alone.
func (s *Stream) SendFile(ctx context.Context, f *File, off, n int64, done func(int64, error)) {
	require(f != nil, "SendFile", "file")
	l := s.loop
	if f.loop != l {
		panic("evloop: SendFile: the file and the stream are on different loops")
	}
	m := &fileMark{stream: s, file: f, off: off, left: n, toEnd: n < 0, done: done}
	err := l.checkStart(ctx, "SendFile")
	switch {
	case !s.isWritable():
		err = ErrClosed
	case f.closed:
		err = m.fileError(ErrClosed)
	case off < 0:
		err = m.fileError(errors.New("negative offset"))
	}
	if err != nil {
		m.failToStart(err)
		return
	}
	if m.toEnd {
		m.left = math.MaxInt64 - off
	}
	f.use()
	l.requests.begin(m, site{"SendFile", funcPC(done)})
	l.watch(ctx, &m.request)
	if !f.isSettled() {
		m.early = true
		f.onceSettled(m.site.pc, m.fileSettled)
	}
	if !s.inReply() {
		s.beginReply()
	}
	s.queueBarrier(m)
	s.startProbing()
}

// filesQueued counts the barriers other than one that has suspended the input.
func (s *Stream) filesQueued() int {
	if s.reading == readSuspended {
		return max(s.out.Barriers()-1, 0)
	}
	return s.out.Barriers()
}

func (m *fileMark) failToStart(err error) {
	if m.stream.isWritable() {
		m.stream.reset(err)
	}
	m.stream.noteRefusal(err)
	if m.stream.loop.allowWork() {
		m.file.owed++
		m.report(err, func() { m.file.owed-- })
	}
}

func (m *fileMark) fileError(err error) error {
	return &fs.PathError{Op: "send", Path: m.file.Name(), Err: err}
}

func (m *fileMark) fileSettled(err error) {
	m.early = false
	switch {
	case !m.inFlight():
	case err != nil:
		m.stream.reset(err)
	default:
		m.stream.send(nil)
	}
}

func (m *fileMark) cancel(cause error) { m.stream.reset(cause) }

func (m *fileMark) reached() (waits Events, done bool) {
	if len(m.unsent) > 0 {
		m.unsent = m.unsent[m.stream.sendAhead(m.unsent):]
	}
	switch {
	case !m.inFlight() || m.step != nil || m.early:
	case len(m.unsent) > 0 || m.full:
		m.full = false
		return Writable, false
	case m.left > 0:
		m.startStep()
	default:
		m.drop(nil)
		return 0, true
	}
	return 0, false
}

func (m *fileMark) drop(cause error) {
	if m.step != nil {
		m.step.cancel(cause)
	}
	m.stream.loop.requests.end(&m.request)
	m.report(cause, m.file.release)
}

// report queues done ahead of the stream's close callback. The file's has to wait for letGo.
func (m *fileMark) report(err error, letGo func()) {
	m.stream.later(func() {
		letGo()
		if m.done == nil {
			m.stream.logIfUnheard("SendFile", err)
			m.stream.closeIfIdle()
			return
		}
		m.stream.complete(funcPC(m.done), func() { m.done(m.sent, err) })
	})
}

func (m *fileMark) startStep() {
	s, file, off, left := m.stream, m.file.file, m.off, m.left
	var moved int64
	var work func(context.Context) error
	m.copies = m.copies || !s.isBareSocket()
	if m.copies {
		if m.buf == nil {
			m.buf = make([]byte, min(left, copyStep))
		}
		work = func(context.Context) error {
			n, err := file.ReadAt(m.buf[:min(left, int64(len(m.buf)))], off)
			moved = int64(n)
			return err
		}
	} else {
		socket := s.fd.Lend()
		work = func(ctx context.Context) (err error) {
			moved, err = transport.SendFile(ctx, socket, file.File, off, left)
			return err
		}
	}
	m.file.use()
	step, err := s.loop.startStep(laneBlocking, m.site, work, func(err error) { m.endStep(moved, err) })
	if err != nil {
		s.reset(err)
		m.endStep(0, err)
		return
	}
	m.step = step
}

func (m *fileMark) endStep(moved int64, err error) {
	s := m.stream
	m.step = nil
	m.file.release()
	if !m.copies {
		s.fd.Return()
	}
	if !m.inFlight() {
		return
	}
	m.off += moved
	m.sent += moved
	m.left -= moved
	if m.copies {
		m.unsent = m.buf[:moved]
	} else {
		s.noteSent(int(moved))
	}
	switch {
	case err == nil:
	case errors.Is(err, io.EOF) && m.toEnd:
		m.left = 0
	case errors.Is(err, io.EOF):
		s.reset(m.fileError(io.ErrUnexpectedEOF))
	case m.copies:
		s.reset(err)
	case transport.WouldBlock(err):
		m.full = true
		s.postpone(Writable, err)
	default:
		// Not every file and socket supports sendfile. If the fault is a real one,
		// copying meets it again, and can tell on which side it is.
		m.copies = true
	}
	s.send(nil)
}

// stepJob is a job of the library's own, whose end is no callback.
type stepJob struct {
	jobContext
	work func(context.Context) error
	done func(error)
}

// startStep starts a stepJob, which is valid until done is called.
func (l *Loop) startStep(kind laneKind, at site, work func(context.Context) error, done func(error)) (*job, error) {
	return l.launch(context.Background(), kind, at, &stepJob{work: work, done: done})
}

func (j *stepJob) callWork() error                        { return j.work(&j.jobContext) }
func (j *stepJob) callDone(_ *Loop, _ uintptr, err error) { j.done(err) }
