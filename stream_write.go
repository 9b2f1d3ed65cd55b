package evloop

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

const (
	// A write of directSize or more goes to the kernel at once, since copying it
	// would cost more than the system call that gathering might save.
	directSize = 16 << 10
	// gatherSize is the most that waits for the end of the tick.
	gatherSize = 64 << 10
)

var errWriteShut = fmt.Errorf("%w for writing: %w", ErrClosed, unix.EPIPE)

// Write queues all of p or none of it, and never blocks. The caller may reuse p at
// once. Small writes are gathered, and leave in one system call before the loop
// sleeps and by the end of the tick.
//
// It returns [ErrClosed] after Close or CloseWrite. If the backlog would pass its
// limit, the stream is aborted and the error is [ErrBufferFull].
func (s *Stream) Write(p []byte) (int, error) {
	// A pipelined server's usual write: one more small one for the block being gathered.
	l, size := s.loop, s.out.Len()+len(p)
	if s.state&(gathering|isTLS|writeShut|shutDue|sendingFile) == gathering && size < min(directSize, l.opts.HighWater) &&
		l.streams.backlog.Load() <= int64(l.opts.MaxLoopBacklog-len(p)) && s.out.TryAppend(p) {
		l.streams.backlog.Add(int64(len(p)))
		return len(p), nil
	}
	return s.write(p)
}

func (s *Stream) write(p []byte) (int, error) {
	if s.is(writeShut | shutDue) {
		if s.is(closing) {
			return 0, ErrClosed
		}
		return 0, errWriteShut
	}
	if len(p) == 0 {
		return 0, nil
	}
	if !s.hasRoom(len(p)) {
		s.makeRoom(len(p))
	}
	switch {
	case s.closed:
	case s.is(sendingFile):
		s.writeAfterFiles(p)
	default:
		s.transmit(p)
	}
	if s.closed {
		return 0, cmp.Or(s.closeCause(), ErrClosed)
	}
	return len(p), nil
}

// transmit puts the application's bytes next in line.
func (s *Stream) transmit(p []byte) {
	if s.is(isTLS) {
		s.more.tls.write(p)
	} else {
		s.output(p)
	}
}

// output sends or queues bytes as they go on the wire.
func (s *Stream) output(p []byte) {
	s.state |= hasWritten
	if !s.is(blocked) && (len(p) >= directSize || s.out.Len()+len(p) > min(gatherSize, s.loop.opts.HighWater)) {
		s.send(p)
		return
	}
	s.queue(p)
	s.gather()
}

func (s *Stream) queue(p []byte) {
	s.out.Append(&s.loop.streams.blocks, p)
	s.loop.streams.backlog.Add(int64(len(p)))
}

func (s *Stream) dequeue(n int) {
	s.out.Discard(&s.loop.streams.blocks, n)
	s.loop.streams.backlog.Add(-int64(n))
}

// gather has the loop flush the stream.
func (s *Stream) gather() {
	if !s.is(gathering) {
		s.state |= gathering
		s.loop.flushLater(s)
	}
}

func (s *Stream) flush() {
	s.flushNow()
	s.state &^= gathering
}

// flushNow offers the kernel all gathered output.
func (s *Stream) flushNow() {
	s.seal()
	if s.out.Len() > 0 && !s.is(blocked) {
		s.send(nil)
	}
}

// seal moves what TLS has gathered into the queue.
func (s *Stream) seal() {
	if s.is(isTLS) {
		s.more.tls.seal()
	}
}

// Buffered returns the backlog: the bytes written that the kernel has not yet taken.
func (s *Stream) Buffered() int {
	n := s.out.Len()
	if s.is(isTLS) {
		n += len(s.more.tls.gathered.Bytes())
	}
	if s.is(sendingFile) {
		n += s.more.files.held
	}
	return n
}

// aboveHighWater implies that a send or the end of a file is to come, and will call relieve.
func (s *Stream) aboveHighWater() bool {
	return s.Buffered() > s.loop.opts.HighWater || s.is(sendingFile)
}

// safeWriteSize returns how much a producer that stops at high water may write at once.
func (s *Stream) safeWriteSize() int { return min(max(s.loop.opts.MaxBacklog/4, 1), 1<<20) }

func (s *Stream) hasRoom(n int) bool {
	l := s.loop
	return n <= l.opts.MaxBacklog-s.Buffered() && int64(n) <= int64(l.opts.MaxLoopBacklog)-l.streams.backlog.Load()
}

// makeRoom aborts streams until n more bytes fit the limits, or s itself is aborted.
func (s *Stream) makeRoom(n int) {
	l := s.loop
	l.flush() // bytes that were merely gathered do not put a stream behind
	for !s.closed && !s.hasRoom(n) {
		furthest := s
		if n <= l.opts.MaxBacklog-s.Buffered() {
			most := s.Buffered() + n
			for source := range l.descriptors.all() {
				if other, ok := source.(*Stream); ok && other.Buffered() > most {
					furthest, most = other, other.Buffered()
				}
			}
		}
		furthest.abort(ErrBufferFull)
	}
}

// send offers the kernel the queue followed by p in one call, and queues the rest of p.
// One call a tick keeps a fast reader of a large backlog from starving the others.
func (s *Stream) send(p []byte) {
	scratch := s.loop.streams.vec[:]
	vec, all := s.out.Peek(scratch[: 0 : len(scratch)-1])
	if all && len(p) > 0 {
		vec = append(scratch[:len(vec)], p)
	}
	var n int
	var err error
	if len(vec) > 0 {
		if s.is(offLoop) {
			n, err = s.more.blocking.write(vec)
		} else {
			n, err = sys.Write(int(s.fd), s.is(isSocket), vec)
		}
		clear(vec)
	}
	if err != nil && !wouldBlock(err) {
		s.fail("write", err)
		return
	}
	held, queued := s.aboveHighWater(), min(n, s.out.Len())
	if queued > 0 {
		s.dequeue(queued)
	}
	if p = p[n-queued:]; len(p) > 0 {
		s.queue(p)
	}
	s.noteSent(n)
	if held && !s.aboveHighWater() {
		s.relieve()
	}
	if outOfBuffers(err) {
		s.awaitBuffers(Writable)
	}
}

// noteSent does what follows from the kernel taking n bytes.
func (s *Stream) noteSent(n int) {
	if x := s.more; x != nil && n > 0 {
		x.sent += int64(n)
		s.progress()
		s.completeFlushes(nil)
	}
	if behind := s.out.Len() > 0; behind != s.is(blocked) {
		s.state ^= blocked
		s.updateDelivery()
		s.updateInterest()
	}
	if s.is(writeShut) && s.out.Len() == 0 {
		s.endWrite()
	} else if s.is(sendingFile) {
		s.advanceFiles()
	}
}

// relieve lets in the input that the backlog was holding back.
func (s *Stream) relieve() {
	s.tellFollower()
	if s.is(throttles) {
		s.resumeInput()
	}
	if s.more != nil && s.more.sink != nil {
		s.more.sink.src.resumeInput()
	}
}

// CloseWrite ends the writing direction once everything written has been sent.
// Reading goes on, and the stream closes when that has ended too.
func (s *Stream) CloseWrite() error {
	if s.is(writeShut | shutDue) {
		return ErrClosed
	}
	s.shutWrite()
	return nil
}

func (s *Stream) shutWrite() {
	if s.is(sendingFile) {
		s.state |= shutDue
		return
	}
	if !s.is(writeShut) && s.is(isTLS) {
		s.more.tls.sayFarewell()
	}
	if s.state |= writeShut; !s.is(blocked) && !s.closed {
		s.send(nil)
	}
}

// endWrite is called once the queue is empty for good.
func (s *Stream) endWrite() {
	if s.closed {
		return
	}
	if x := s.more; x != nil && x.sink != nil {
		x.sink.delivered()
	}
	switch {
	case s.is(closing):
		s.startLinger()
	case s.is(readEnded):
		s.closeWith(nil)
	default:
		s.tellEnd()
	}
}

// tellEnd half-closes the socket.
func (s *Stream) tellEnd() {
	if !s.is(writeEnded) && s.is(isSocket) {
		// It fails only after a reset, which reading or lingering reports.
		if unix.Shutdown(int(s.fd), unix.SHUT_WR) == nil && sys.CountsEnd {
			s.state |= endCounted
		}
	}
	s.state |= writeEnded
}

// Flush calls done once everything written so far has reached the kernel, or with
// the reason why it never will. A producer writes a chunk and goes on from done.
func (s *Stream) Flush(done func(error)) {
	l := s.loop
	if err := l.checkStart(context.Background(), "Flush"); err != nil {
		failRequest(l, withoutResult(done), err)
		return
	}
	switch {
	case done == nil:
	case s.is(sendingFile):
		s.flushAfterFiles(done)
	default:
		s.awaitFlush(done)
	}
}

func (s *Stream) awaitFlush(done func(error)) {
	s.seal()
	x := s.extras()
	x.flushes.push(s, x.sent+int64(s.out.Len()), done)
	if s.closed {
		s.completeFlushes(cmp.Or(x.closeCause, ErrClosed))
	} else {
		s.completeFlushes(nil)
	}
}

type flushRequest struct {
	stream *Stream
	mark   int64 // done is due when this many bytes have been sent
	done   func(error)
	err    error
	next   *flushRequest
}

type flushQueue struct {
	head, tail *flushRequest
	spare      *flushRequest // lets a producer run without allocating
}

func (q *flushQueue) push(s *Stream, mark int64, done func(error)) {
	f := q.spare
	if q.spare = nil; f == nil {
		f = new(flushRequest)
	}
	*f = flushRequest{stream: s, mark: mark, done: done}
	if q.head == nil {
		q.head = f
	} else {
		q.tail.next = f
	}
	q.tail = f
}

// completeFlushes completes the flushes that are due, or with an error all of them.
func (s *Stream) completeFlushes(err error) {
	q := &s.more.flushes
	for f := q.head; f != nil && (err != nil || f.mark <= s.more.sent); f = q.head {
		q.head, f.err = f.next, err
		s.owed++
		s.loop.enqueue(f)
	}
}

func (f *flushRequest) run(*Loop) {
	s, done, err := f.stream, f.done, f.err
	*f = flushRequest{}
	s.more.flushes.spare = f
	s.owed--
	invokeFor(s, done, func() { done(err) })
}

// deliveryRequest keeps the loop alive while the stream has output to deliver.
type deliveryRequest struct {
	request
	stream *Stream
}

func (d *deliveryRequest) cancel(cause error) { d.stream.abort(cause) }

func (s *Stream) updateDelivery() {
	want := !s.closed && s.is(blocked|closing)
	if s.more == nil && !want {
		return
	}
	d := &s.extras().delivery
	if begun := d.group != nil; want && !begun {
		d.stream = s
		s.loop.requests.begin(d, site{"Write", funcPC(s.onData)})
	} else if begun && !want {
		s.loop.requests.end(&d.request)
	}
}
