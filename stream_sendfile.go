package evloop

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/sys"
)

const (
	sendfileCall = 8 << 20
	sendfileTurn = 25 * time.Millisecond // after which a job makes way for the pool's queue
	copyStep     = 128 << 10             // the buffer of a file that has to be copied
)

// SendFile sends n bytes of f, from offset off; a negative n means up to its end.
// Then done gets the count, once the kernel has taken them all. Memory use is
// constant, the disk is read on the pool, and no slot is held while the peer is slow.
//
// The file takes its place in the output like a Write. Later writes, files, Flush,
// CloseWrite and Close follow it, and so does f.Close; f's position is not used.
// Until it is sent, the stream counts as above high water.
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
	err := l.checkStart(ctx, "SendFile")
	switch {
	case s.is(writeShut | shutDue):
		err = ErrClosed
	case f.closed:
		err = f.sendError(ErrClosed)
	case off < 0:
		err = f.sendError(errors.New("negative offset"))
	}
	send := &fileSend{stream: s, file: f, off: off, left: n, toEnd: n < 0, done: done}
	if err != nil {
		if !s.is(writeShut | shutDue) {
			s.cut(err)
		}
		if l.allowWork() {
			f.owed++
			send.report(err, func() { f.owed-- })
		}
		return
	}
	if send.toEnd {
		send.left = math.MaxInt64 - off
	}
	x := s.extras()
	if x.files == nil {
		x.files = &fileQueue{}
	}
	send.copies = x.tls != nil || !s.is(isSocket)
	send.place.Value = send
	x.files.PushBack(&send.place)
	s.state |= sendingFile
	f.use()
	l.requests.begin(send, site{"SendFile", funcPC(done)})
	l.watch(ctx, &send.request)
	if !s.is(fileBlocked) {
		s.advanceFiles()
	}
}

func (f *File) sendError(err error) error { return &fs.PathError{Op: "send", Path: f.Name(), Err: err} }

// fileQueue holds a stream's unsent files. While there is one, what the application
// writes waits behind the last, so that only the first touches the socket.
type fileQueue struct {
	queue.List[*fileSend]
	held      int       // the bytes waiting behind all of them
	step      *fileStep // the job that is out
	advancing bool
}

// fileSend is a SendFile in progress.
type fileSend struct {
	request
	place           queue.Node[*fileSend]
	stream          *Stream
	file            *File
	off, left, sent int64
	toEnd           bool
	copies          bool // by reading and writing, not with sendfile
	buf             []byte
	done            func(int64, error)

	// What was asked of the stream between this file and the next.
	writes  buffer.Queue
	flushes []func(error)
}

func (send *fileSend) cancel(cause error) { send.stream.abort(cause) }

// report queues done ahead of the stream's close callback. The file's has to wait for letGo.
func (send *fileSend) report(err error, letGo func()) {
	s := send.stream
	s.later(func() {
		if letGo(); send.done != nil {
			invokeFor(s, send.done, func() { send.done(send.sent, err) })
		}
	})
}

func (s *Stream) writeAfterFiles(p []byte) {
	s.more.files.Back().Value.writes.Append(&s.loop.streams.blocks, p)
	s.countHeld(len(p))
}

func (s *Stream) flushAfterFiles(done func(error)) {
	last := s.more.files.Back().Value
	last.flushes = append(last.flushes, done)
}

func (s *Stream) countHeld(n int) {
	s.more.files.held += n
	s.loop.streams.backlog.Add(int64(n))
}

// advanceFiles takes the next step, once the kernel has everything that comes before it.
func (s *Stream) advanceFiles() {
	q := s.more.files
	if q.advancing || q.step != nil { // sending leads back here
		return
	}
	q.advancing = true
	defer func() { q.advancing = false }()
	if s.is(fileBlocked) {
		s.state &^= fileBlocked
		s.updateInterest()
	}
	for s.flushNow(); q.Len() > 0; s.flushNow() {
		if s.is(blocked) {
			return
		}
		if send := q.Front().Value; send.left > 0 {
			send.startStep()
			return
		}
		s.endFile(nil)
	}
	if s.closed {
		return
	}
	if s.state &^= sendingFile; s.is(shutDue) {
		s.shutWrite()
	}
	if !s.closed && !s.aboveHighWater() {
		s.relieve()
	}
}

// endFile completes the first file, and passes on what waited behind it.
func (s *Stream) endFile(err error) {
	q := s.more.files
	send := q.Front().Value
	q.Remove(&send.place)
	s.loop.requests.end(&send.request)
	send.report(err, send.file.release)

	s.countHeld(-send.writes.Len())
	for send.writes.Len() > 0 {
		first, _ := send.writes.Peek(make([][]byte, 0, 1))
		if !s.closed {
			s.transmit(first[0])
		}
		send.writes.Discard(&s.loop.streams.blocks, len(first[0]))
	}
	for _, done := range send.flushes {
		s.awaitFlush(done)
	}
}

// abandonFiles fails the files of a stream that has closed.
func (s *Stream) abandonFiles(cause error) {
	s.state &^= sendingFile
	if step := s.more.files.step; step != nil {
		step.job.cancel(cause)
	}
	for s.more.files.Len() > 0 {
		s.endFile(cause)
	}
}

// descriptorLent reports whether a job may be using the descriptor. If the stream
// closes meanwhile, the job closes the descriptor: its number must not be reused before.
func (s *Stream) descriptorLent() bool {
	return s.is(sendingFile) && s.more.files.step != nil && s.more.files.step.buf == nil
}

// fileStep is a job that reads the next part of a file: into buf, or without one
// straight into the socket, for as long as that has room.
type fileStep struct {
	jobContext
	job       *job
	send      *fileSend
	socket    int
	buf       []byte
	off, want int64
	moved     int64
}

func (send *fileSend) startStep() {
	s := send.stream
	step := &fileStep{send: send, socket: int(s.fd), off: send.off, want: send.left}
	if send.copies {
		if send.buf == nil {
			send.buf = make([]byte, min(send.left, copyStep, int64(max(s.loop.opts.MaxBacklog/4, 1))))
		}
		step.buf = send.buf[:min(send.left, int64(len(send.buf)))]
	}
	var err error
	if step.job, err = s.loop.launch(context.Background(), laneBlocking, send.site, step); err != nil {
		s.abort(err)
		return
	}
	send.file.use()
	s.more.files.step = step
}

func (step *fileStep) callWork() (err error) {
	file := step.send.file.file
	if step.buf != nil {
		n, err := file.ReadAt(step.buf, step.off)
		step.moved = int64(n)
		return err
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = step.sendFrom(int(fd)) })
	return cmp.Or(controlErr, err)
}

func (step *fileStep) sendFrom(fd int) error {
	for began := time.Now(); step.moved < step.want && time.Since(began) < sendfileTurn; {
		n, err := sys.SendFile(step.socket, fd, step.off+step.moved, int(min(step.want-step.moved, sendfileCall)))
		step.moved += int64(n)
		if n == 0 && err == nil {
			return io.EOF
		}
		if err = cmp.Or(err, step.Err()); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}

func (step *fileStep) callDone(_ *Loop, _ uintptr, err error) {
	send, s := step.send, step.send.stream
	send.file.release()
	if s.closed {
		if step.buf == nil {
			_ = unix.Close(step.socket) // a socket has no error left to report
		}
		return
	}
	s.more.files.step = nil
	step.account()
	switch {
	case s.closed:
	case wouldBlock(err) && step.buf == nil:
		if s.state |= fileBlocked; outOfBuffers(err) {
			s.awaitBuffers(Writable)
		} else {
			s.updateInterest()
		}
	case err == nil:
		s.advanceFiles()
	case errors.Is(err, io.EOF) && send.toEnd:
		send.left = 0
		s.advanceFiles()
	case errors.Is(err, io.EOF):
		s.abort(send.file.sendError(io.ErrUnexpectedEOF))
	case step.buf == nil:
		// Not every file and socket supports sendfile. If the fault is a real one,
		// copying meets it again, and can tell on which side it is.
		send.copies = true
		s.advanceFiles()
	default:
		s.abort(err)
	}
}

// account hands the step's bytes to the stream, without starting the next step.
func (step *fileStep) account() {
	send, s := step.send, step.send.stream
	if step.moved == 0 {
		return
	}
	send.off += step.moved
	send.sent += step.moved
	send.left -= step.moved
	if g := s.more.linger; g != nil {
		g.progressAt = s.loop.clock.real()
	}
	s.more.files.advancing = true
	defer func() { s.more.files.advancing = false }()
	if step.buf == nil {
		s.state |= hasWritten
		s.noteSent(int(step.moved))
		return
	}
	if !s.hasRoom(int(step.moved)) {
		s.makeRoom(int(step.moved))
	}
	if !s.closed {
		s.transmit(step.buf[:step.moved])
	}
}
