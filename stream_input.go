package evloop

import (
	"errors"
	"io"
	"slices"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/transport"
)

// This file is the input that a stream keeps: how it gets there ahead of OnData, its limits,
// and how it passes to a late reader, a task, a handshake or another owner.

// readsToEmpty is far more than a socket holds, so it only stops a peer that never ends.
const readsToEmpty = 256

// Unread puts a copy of p in front of the stream's input, for the next OnData, Read of
// [Stream.Conn], PipeTo, StartTLS or Detach. It gives back what a [bufio.Reader] has read ahead:
//
//	ahead, _ := r.Peek(r.Buffered())
//	err := s.Unread(ahead)
//
// If the end has been delivered, it follows again. An OnEnd that keeps giving back as much as
// it got is soon no longer called, and the input waits for another reader, or for Pause and
// Resume. Unread fails if the stream is closing or in a handshake.
func (s *Stream) Unread(p []byte) error {
	s.loop.checkOwner("Stream.Unread")
	switch {
	case s.life != lifeOpen:
		return s.closedError()
	case s.reading == readSuspended:
		return errors.New("evloop: Unread: a handshake is under way")
	case s.reading == readEnded:
		s.retakeEnd()
		s.reading = readEnding
	}
	x, blocks := s.extras(), &s.loop.streams.blocks
	if s.delivering {
		x.givenBack = blocks.Prepend(x.givenBack, p)
		return nil
	}
	x.staleOffers = 0
	s.unparkEnd()
	s.keepInFront(blocks.Prepend(s.detachInput(), p))
	s.resumeInput()
	return nil
}

// keep adds a copy of p to the input that is waiting for OnData.
func (s *Stream) keep(p []byte) {
	s.in = s.loop.streams.blocks.Append(s.in, p)
	s.loop.streams.kept += len(p)
}

// keepInFront puts b ahead of the kept input.
func (s *Stream) keepInFront(b *buffer.Block) {
	later := s.detachInput()
	s.in = b
	s.loop.streams.kept += len(b.Bytes())
	if later != nil {
		s.keep(later.Bytes())
		s.loop.streams.blocks.Free(later)
	}
}

func (s *Stream) keepGivenBack() {
	b := s.more.givenBack
	s.more.givenBack = nil
	s.keepInFront(s.loop.streams.blocks.Prepend(s.detachInput(), b.Bytes()))
	s.loop.streams.blocks.Free(b)
	if s.more.staleOffers < maxStaleOffers {
		s.scheduleRedelivery()
	}
}

// detachInput hands over the kept input.
func (s *Stream) detachInput() *buffer.Block {
	b := s.in
	s.in = nil
	s.loop.streams.kept -= len(b.Bytes())
	return b
}

// takeInput returns a copy of the kept input, and drops that.
func (s *Stream) takeInput() []byte {
	defer s.dropInput()
	return slices.Clone(s.in.Bytes())
}

func (s *Stream) dropInput() { s.loop.streams.blocks.Free(s.detachInput()) }

// readKept moves input that is waiting for OnData to p.
func (s *Stream) readKept(p []byte) int {
	if x := s.more; x != nil && len(x.leftover) > 0 {
		n := copy(p, x.leftover)
		x.leftover = x.leftover[n:]
		return n
	}
	if s.reading == readSuspended {
		return 0
	}
	if x := s.more; x.givenBack != nil {
		n := copy(p, x.givenBack.Bytes())
		x.givenBack = s.loop.streams.blocks.Consume(x.givenBack, n)
		return n
	}
	if s.in == nil || s.delivering { // what is being offered comes first
		return 0
	}
	s.more.staleOffers = 0
	b := s.detachInput()
	n := copy(p, b.Bytes())
	s.keepInFront(s.loop.streams.blocks.Consume(b, n))
	return n
}

// limitInput aborts streams until the kept input is within its limits.
func (s *Stream) limitInput() {
	l := s.loop
	// Input that is merely held back cannot grow: nothing is read until it has been offered.
	if len(s.in.Bytes()) > l.opts.MaxInput && s.wantsInput() {
		s.reset(ErrBufferFull)
	}
	kept := func(s *Stream) float64 { return float64(len(s.in.Bytes())) }
	for l.streams.kept > l.opts.MaxLoopInput && !s.closed {
		if most := l.streamWithMost(s, kept); most.isUnread() {
			most.abortAndDiscard(ErrBufferFull)
		} else {
			most.reset(ErrBufferFull)
		}
	}
}

// readAhead keeps the input that has arrived for a delivery from the pending queue.
func (s *Stream) readAhead() {
	if s.redelivering {
		s.noteProgress(Readable)
	} else if s.reading == readOpen {
		news := s.readAndKeep()
		if news {
			s.scheduleRedelivery()
		}
	}
}

func (s *Stream) readEarly() {
	if s.reading == readOpen && s.wantsInput() && !s.redelivering {
		s.readAndKeep()
	}
}

func (s *Stream) deliverEarly() bool {
	if s.closed || s.redelivering || s.in == nil && s.reading != readEnding {
		return false
	}
	s.deliver(nil)
	s.flushNow()
	s.updateInterest()
	return true
}

func (s *Stream) readAndKeep() (news bool) {
	input, err := s.transport.Read(s.loop.streams.spareBuffer())
	s.keep(input)
	return s.noteRead(len(input), err)
}

// drainInput gives fn, now, the input that has already arrived.
func (s *Stream) drainInput(fn func([]byte)) {
	for reads := 0; reads < readsToEmpty && s.reading == readOpen && !s.closed; reads++ {
		input, err := transport.ReadArrived(s.transport, s.loop.streams.spareBuffer())
		news := s.noteRead(len(input), err)
		if !news {
			return
		}
		if len(input) > 0 {
			fn(input)
		}
	}
}

// readByDefault sets an OnData that stands in until the application shows interest.
func (s *Stream) readByDefault(fn func([]byte) int) {
	s.setReader(fn)
	s.extras().unread = true
}

// isUnread reports whether the application has shown no interest since readByDefault.
func (s *Stream) isUnread() bool { return s.extras().unread && s.onEnd == nil && !s.paused }

// holdsEnd reports whether the end must wait with the input before it for a late reader.
func (s *Stream) holdsEnd() bool { return s.in != nil && s.more != nil && s.isUnread() }

// closeUnread closes a pipe for which no reader has come. What has arrived stays for
// readKept, and counts as the whole input only if the end has arrived too.
func (s *Stream) closeUnread() {
	s.drainInput(func(p []byte) {
		s.keep(p)
		s.onData(s.in.Bytes()) // the stand-in consumes nothing, and enforces its limit
	})
	s.more.leftover = s.takeInput()
	switch {
	case s.closed:
	case s.reading == readOpen:
		s.abortAndDiscard(ErrClosed)
	case s.more.readErr != nil:
		s.abort(s.more.readErr)
	case len(s.more.leftover) > 0:
		s.reading = readEnded
		s.closeWith(io.ErrUnexpectedEOF)
	default:
		s.reading = readEnded
		s.closeWith(nil)
	}
}

// checkHandOver returns why the transport cannot be given to a mark, or nil.
func (s *Stream) checkHandOver() error {
	switch {
	case s.life != lifeOpen || !s.isWritable():
		return ErrClosed
	case s.reading == readSuspended:
		return errors.New("a handshake is under way")
	case s.more != nil && s.more.source != nil:
		return errors.New("PipeTo is reading the stream")
	}
	return nil
}

// isDelivering reports whether OnData has yet to say how much it has consumed.
func (s *Stream) isDelivering() bool { return s.delivering }

// suspendInput keeps input from the application until restoreInput.
func (s *Stream) suspendInput() { s.reading = readSuspended }

// unsuspendInput goes back to the state before suspendInput.
func (s *Stream) unsuspendInput(before readState) {
	if !s.closed {
		s.reading = before
		s.resumeInput()
	}
}

// restoreInput goes on over t, from which input and err have been read already.
func (s *Stream) restoreInput(t transport.Transport, input []byte, err error) {
	s.transport, s.reading = t, readOpen
	if s.life == lifeOpen {
		s.keep(input)
	}
	s.noteRead(len(input), err)
	s.beginWait(Readable)
	s.scheduleRedelivery() // also with no input, so that none overtakes what is in the pending queue
}
