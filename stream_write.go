package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/evloop/evloop/internal/transport"
)

type writeState uint8

const (
	writeOpen   writeState = iota
	writeEnding            // the end is the last thing in the queue
	writeEnded             // the peer has been told
	writeFailed            // the output is lost, and the stream closes once its input has been seen to
)

// flowState says what will next move the output queue.
type flowState uint8

const (
	flowIdle      flowState = iota // nothing: it is empty
	flowGathering                  // the loop, which has the stream in its list to flush
	flowBlocked                    // the transport, by turning writable
	flowHeld                       // the mark at its front
)

// A mark is something to do at one place in the output.
type mark interface {
	// reached is called once the kernel has everything before the mark. A barrier that is
	// not done is called again at the events that it waits for, and by the stream's next send.
	reached() (waits Events, done bool)
	// drop says that the mark will not be reached, or not finish. A nil cause means that
	// the stream has been handed over with all its bytes sent.
	drop(cause error)
}

const (
	// A write of directSize or more goes to the kernel at once, since copying it
	// would cost more than the system call that gathering might save.
	directSize = 16 << 10
	// gatherSize is the most that waits for the end of the tick.
	gatherSize = 64 << 10
)

var (
	errWriteShut   = fmt.Errorf("%w for writing: %w", ErrClosed, syscall.EPIPE)
	errNoHalfClose = fmt.Errorf("evloop: the connection has no CloseWrite: %w", errors.ErrUnsupported)
	errInputCut    = fmt.Errorf("%w, so PipeTo closed it before its input had ended: %w", errNoHalfClose, io.ErrUnexpectedEOF)
)

// Write queues all of p or none of it, and never blocks. The caller may reuse p at
// once. Small writes are gathered, and leave in one system call before the loop
// sleeps and by the end of the tick.
//
// It returns [ErrClosed] after Close or CloseWrite. If the backlog would pass its
// limit, the stream is aborted and the error is [ErrBufferFull]; only [Loop.Stdout]
// and [Loop.Stderr] wait there instead.
func (s *Stream) Write(p []byte) (int, error) {
	l := s.loop
	l.checkOwner("Stream.Write")
	// A pipelined server's usual write: one more small one for the block being gathered.
	if s.flow == flowGathering && s.writing == writeOpen && len(p) < s.gatherRoom() {
		gathered := s.out.TryAppend(p)
		if gathered {
			l.streams.buffered += len(p)
			l.publishGathered()
			return len(p), nil
		}
	}
	n, err := s.write(p)
	if err != nil {
		s.noteRefusal(err)
	}
	return n, err
}

// Buffered returns the backlog: the bytes written that the kernel has not yet taken.
func (s *Stream) Buffered() int {
	s.loop.checkOwner("Stream.Buffered")
	return s.out.Len()
}

// Undelivered returns the backlog plus the bytes that the kernel still holds for the
// peer, where the system tells. It falls as a slow peer reads, long before the backlog does.
func (s *Stream) Undelivered() int {
	s.loop.checkOwner("Stream.Undelivered")
	if s.closed {
		return 0
	}
	return s.out.Len() + s.transport.Outstanding(transport.Unread)
}

// Flush calls done once everything written so far has reached the kernel, or with
// the reason why it never will, which includes a Write that was refused. A producer
// writes a chunk and goes on from done.
func (s *Stream) Flush(done func(error)) {
	if err := s.loop.checkStart(context.Background(), "Flush"); err != nil {
		failRequest(s.loop, withoutResult(done), err)
		return
	}
	if done == nil {
		return
	}
	f := s.newFlush(s.loop.cancelWithTask("Flush", done))
	if x := s.more; x != nil && (x.lost || x.refused) {
		f.err = s.closedError()
	}
	if s.out.Len() == 0 && !s.out.HasMarks() {
		f.reached()
	} else {
		s.out.AddMark(f)
	}
}

// CloseWrite ends the writing direction once everything written has been sent.
// Reading goes on, and the stream closes when that has ended too. On an adopted connection
// that has no CloseWrite, it does nothing and the error matches [errors.ErrUnsupported].
func (s *Stream) CloseWrite() error {
	s.loop.checkOwner("Stream.CloseWrite")
	if s.writing != writeOpen {
		return ErrClosed
	}
	if !transport.HalfCloses(s.transport) {
		return errNoHalfClose
	}
	s.queueEnd()
	return nil
}

func (s *Stream) openReadOnly() { s.writing = writeEnded }

// gatherRoom returns how much can be gathered before any limit needs a look.
func (s *Stream) gatherRoom() int {
	l := s.loop
	room := min(min(directSize, l.opts.HighWater)-s.out.Len(), l.opts.MaxLoopBacklog-l.streams.buffered)
	if s.more != nil && s.more.maxBacklog > 0 {
		return min(room, s.more.maxBacklog/2-s.out.Len())
	}
	return room
}

func (s *Stream) write(p []byte) (int, error) {
	switch {
	case s.writing == writeOpen:
	case s.life != lifeOpen:
		return 0, ErrClosed
	default:
		return 0, s.writeError()
	}
	switch {
	case len(p) == 0:
		return 0, nil
	case s.more != nil && s.more.waitsAtLimit:
		return s.writeWaiting(p)
	}
	s.reserve(len(p))
	return s.output(p)
}

// writeError returns why Write would be refused.
func (s *Stream) writeError() error {
	switch {
	case s.writing == writeOpen:
		return nil
	case s.life != lifeOpen || s.writing == writeFailed:
		return s.closedError()
	}
	return errWriteShut
}

// noteRefusal is for Flush to report. If the application did not close the stream
// itself, it may not know why its reply goes nowhere.
func (s *Stream) noteRefusal(err error) {
	x := s.extras()
	if !x.refused && s.reading == readEndClosed {
		s.loop.logger().Warn("evloop: a write came after the peer's end had closed the stream; to reply later, set OnEnd",
			"remote", s.RemoteAddr(), "error", err)
	}
	x.refused = true
}

// output sends or queues bytes that the limits allow.
func (s *Stream) output(p []byte) (int, error) {
	switch {
	case s.writing != writeOpen:
	case s.flow > flowGathering:
		s.queue(p)
		s.loop.streams.publish()
	case len(p) >= directSize || s.out.Len()+len(p) > min(gatherSize, s.highWater()):
		s.send(p)
	default:
		s.queue(p)
		s.gather()
		s.loop.publishGathered()
	}
	if s.writing != writeOpen {
		return 0, s.writeError()
	}
	if s.flow > flowGathering {
		s.startProbing()
	}
	return len(p), nil
}

// isWritable reports whether Write would be accepted.
func (s *Stream) isWritable() bool { return s.writing == writeOpen }

// awaitsRoom reports whether output is waiting for the peer.
func (s *Stream) awaitsRoom() bool {
	return s.flow == flowBlocked || s.flow == flowHeld && s.more.markWaits == Writable
}

func (s *Stream) queue(p []byte) {
	s.out.Append(&s.loop.streams.blocks, p)
	s.loop.streams.buffered += len(p)
}

func (s *Stream) dequeue(n int) {
	s.out.Discard(&s.loop.streams.blocks, n)
	s.loop.streams.buffered -= n
}

func (sh *streamShared) publish() {
	if n := int64(sh.buffered); n != sh.published.Load() {
		sh.published.Store(n)
	}
}

// publishGathered spares a running loop the cost, since it is about to flush.
func (l *Loop) publishGathered() {
	if l.owner.Load() == 0 {
		l.streams.publish()
	}
}

// queueBarrier holds later output back until m is done.
func (s *Stream) queueBarrier(m mark) {
	s.extras()
	s.out.AddBarrier(m)
	if s.flow <= flowGathering {
		s.send(nil)
	}
}

// queueLast is queueBarrier for a mark that takes the place of the end.
func (s *Stream) queueLast(m mark) {
	s.writing = writeEnding
	s.queueBarrier(m)
}

// reopenOutput undoes queueLast, whose mark is now done.
func (s *Stream) reopenOutput() {
	s.writing = writeOpen
	s.send(nil)
}

func (s *Stream) queueEnd() {
	s.writing = writeEnding
	if s.flow <= flowGathering {
		s.send(nil)
	}
}

// gather has the loop flush the stream.
func (s *Stream) gather() {
	if s.flow == flowIdle {
		s.flow = flowGathering
		s.loop.flushLater(s)
	}
}

func (s *Stream) flush() {
	s.flushNow()
	if s.flow == flowGathering {
		s.flow = flowIdle
	}
}

// flushNow offers the transport the gathered output.
func (s *Stream) flushNow() {
	if s.flow == flowGathering && s.out.Len() > 0 {
		s.send(nil)
	}
}

// resumeOutput handles an event that the output was waiting for.
func (s *Stream) resumeOutput() {
	before := s.out.Len()
	s.send(nil)
	// A full terminal can look writable for ever.
	if s.flow == flowBlocked && s.out.Len() == before && s.isBare() && !s.closed {
		if err := s.transport.Err(); err != nil {
			s.failWrite(err)
		} else {
			s.mute(Writable)
		}
	}
	s.updateInterest()
}

// send moves the queue on: it offers the transport the bytes up to the next barrier,
// followed by p, queues the rest of p, and handles the marks and the end that it reaches.
// One offer a tick keeps a fast reader of a large backlog from starving the others.
func (s *Stream) send(p []byte) {
	if s.writing > writeEnding {
		return
	}
	held := s.aboveHighWater()
	err := s.sendBytes(p)
	next := flowIdle
	for s.out.HasMarks() && !transport.Failed(err) {
		m, ok := s.out.Reached()
		if !ok {
			break
		}
		waits, done := m.reached()
		if s.writing > writeEnding {
			return
		}
		if !done {
			next, s.more.markWaits = flowHeld, waits
			break
		}
		wasBarrier := s.out.Pop()
		if wasBarrier {
			err = s.sendBytes(nil)
		}
	}
	switch {
	case transport.Failed(err) || next == flowHeld:
	case s.out.Len() > 0:
		next = flowBlocked
	case s.writing == writeEnding:
		err = s.sendEnd()
		if err != nil {
			next = flowBlocked
		}
	}
	if transport.Failed(err) {
		s.failWrite(err)
	}
	if s.closed || s.writing == writeFailed {
		return
	}
	s.setFlow(next)
	if held && !s.aboveHighWater() {
		s.drained()
	}
	if err != nil {
		s.postpone(Writable, err)
	}
	if s.writing == writeEnded {
		s.endWrite()
	}
}

func (s *Stream) sendBytes(p []byte) error {
	scratch := s.loop.streams.vec[:]
	vec, all := s.out.Peek(scratch[: 0 : len(scratch)-1])
	if all && len(p) > 0 {
		vec = append(scratch[:len(vec)], p)
	}
	if len(vec) == 0 {
		return nil
	}
	var n int
	var err error
	if s.writing == writeEnding && all && s.isBare() {
		n, err = s.fd.WriteLast(vec)
	} else {
		n, err = s.transport.Write(vec)
	}
	clear(vec)
	queued := min(n, s.out.Len())
	if queued > 0 {
		s.dequeue(queued)
	}
	if rest := p[n-queued:]; len(rest) > 0 {
		s.queue(rest)
	}
	s.loop.streams.publish()
	s.noteSent(n)
	return err
}

// sendAhead offers the transport a barrier's own bytes, which go before the rest of the queue.
func (s *Stream) sendAhead(p []byte) (n int) {
	vec := append(s.loop.streams.vec[:0], p)
	n, err := s.transport.Write(vec)
	clear(vec)
	s.noteWrite(n, err)
	return n
}

// noteWrite records the outcome of a write that bypassed the queue.
func (s *Stream) noteWrite(n int, err error) {
	s.noteSent(n)
	if transport.Failed(err) {
		s.failWrite(err)
	} else {
		s.postpone(Writable, err)
	}
}

func (s *Stream) noteSent(n int) {
	if s.more == nil || n == 0 {
		return
	}
	if b := s.more.backlog; b != nil {
		b.sent += int64(n)
	}
	s.noteProgress(Writable)
}

// sendEnd tells the peer, unless closing is about to.
func (s *Stream) sendEnd() (err error) {
	atOnce := s.closesAtOnce()
	if !atOnce {
		err = s.transport.CloseWrite()
	}
	if errors.Is(err, errors.ErrUnsupported) && (s.life != lifeOpen || !transport.HalfCloses(s.transport)) {
		err = nil // closing will tell it
	}
	if err == nil && !s.closed {
		s.writing = writeEnded
	}
	return err
}

// endWrite does what follows from the end having been sent.
func (s *Stream) endWrite() {
	if x := s.more; x != nil && x.sink != nil {
		x.sink.delivered()
	}
	switch {
	case s.life != lifeOpen:
		s.finishClose()
	case s.reading == readEnded:
		s.closeWith(nil)
	case transport.HalfCloses(s.transport):
	case s.onData != nil:
		s.closeWith(errInputCut)
	default:
		s.closeWith(nil)
	}
}

func (s *Stream) setFlow(next flowState) {
	if next == flowIdle && s.flow <= flowGathering {
		return // it may still be in the loop's list
	}
	waited := s.awaitsRoom()
	s.flow = next
	s.updateDelivery()
	s.updateInterest()
	if !waited && s.awaitsRoom() {
		s.beginWait(Writable)
	}
}

// drained lets in the input that the backlog was holding back.
func (s *Stream) drained() {
	s.tellObservers(streamDrained)
	if s.throttled {
		s.resumeInput()
	}
	if s.more != nil && s.more.sink != nil {
		s.more.sink.src.resumeInput()
	}
}

// failWrite gives up the output for a transport's error.
func (s *Stream) failWrite(err error) {
	err = s.describe("write", err)
	s.detachFromPipe(err)
	s.failAfterInput(err)
	if s.closed {
		return
	}
	cause := s.closeError()
	s.reportLoss(cause)
	s.more.lost = true
	s.dropOutput(cause)
	s.writing = writeFailed
	s.setFlow(flowIdle)
	s.drained()
	if s.onData == nil {
		s.later(func() {
			if s.onData == nil { // the callbacks that were told want no input
				s.abort(cause)
			}
		})
	}
}

// collectSent keeps output that has left from being taken for lost, in a stream that is about to be reset.
func (s *Stream) collectSent() {
	c, ok := s.transport.(transport.Collector)
	if !ok || s.out.Len() == 0 || s.out.Barriers() > 0 {
		return
	}
	if n := c.Collect(); n > 0 {
		s.dequeue(n)
	}
	for m, ok := s.out.Reached(); ok; m, ok = s.out.Reached() {
		s.out.Pop()
		m.reached()
	}
}

// dropOutput empties the queue for good.
func (s *Stream) dropOutput(cause error) {
	s.writing = writeEnded
	s.dequeue(s.out.Len())
	s.loop.streams.publish()
	for m, ok := s.out.Reached(); ok; m, ok = s.out.Reached() {
		s.out.Pop()
		m.drop(cause)
	}
}

// flushMark is a Flush, in the output queue and then in the pending queue.
type flushMark struct {
	stream *Stream
	done   func(error)
	err    error
}

func (s *Stream) newFlush(done func(error)) *flushMark {
	f, ok := s.loop.streams.flushes.Get().(*flushMark)
	if !ok {
		f = new(flushMark)
	}
	f.stream, f.done = s, done
	return f
}

func (f *flushMark) reached() (waits Events, done bool) {
	f.drop(nil)
	return 0, true
}

func (f *flushMark) drop(cause error) {
	f.err = cmp.Or(cause, f.err)
	f.stream.owed++
	f.stream.loop.enqueue(f)
}

func (f *flushMark) run(l *Loop) {
	s, done, err := f.stream, f.done, f.err
	*f = flushMark{}
	l.streams.flushes.Put(f)
	s.owed--
	s.complete(funcPC(done), func() { done(err) })
}
