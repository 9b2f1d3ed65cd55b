package evloop

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/transport"
)

type readState uint8

const (
	readOpen      readState = iota
	readEnding              // the transport has no more input
	readEnded               // and the application knows
	readSuspended           // the input is for a mark in the output queue, such as a handshake
)

const (
	readSize = 64 << 10
	// readsPerEvent keeps one busy peer from starving the others.
	readsPerEvent = 4
	// readsToEmpty is far more than a socket holds, so it only stops a peer that never ends.
	readsToEmpty = 256
)

// OnData starts reading, or replaces the function that gets the input. It is given
// all unconsumed bytes, valid during the call only, and returns how many it consumed.
// While it makes progress and bytes remain it is called again, so it can parse one
// message per call. What it leaves comes back in front of the next bytes.
func (s *Stream) OnData(fn func(p []byte) (consumed int)) {
	require(fn != nil, "OnData", "callback")
	if s.closed {
		return
	}
	if s.more != nil && s.more.source != nil {
		panic("evloop: OnData on a stream that PipeTo is reading")
	}
	s.setReader(fn)
}

// OnEnd sets the function to call when the peer has finished sending, with the bytes
// that OnData left. Writing still works. Without it the peer's end closes the stream:
// orderly, or with [io.ErrUnexpectedEOF] if input was left over.
func (s *Stream) OnEnd(fn func(rest []byte)) {
	require(fn != nil, "OnEnd", "callback")
	if !s.closed {
		held := s.holdsEnd()
		s.onEnd = fn
		if held {
			s.resumeInput()
		}
	}
}

// Pause holds back data and the end alike.
func (s *Stream) Pause() {
	// The poller is told only if input arrives meanwhile, so pausing around each
	// request costs no system call.
	s.paused = true
	s.updateActive()
}

// Resume undoes Pause. What was kept is delivered without waiting for new input.
func (s *Stream) Resume() {
	if s.paused {
		s.paused = false
		s.resumeInput()
	}
}

// SetThrottle sets whether OnData is held back while the stream's own backlog is
// above high water, which protects a server from a client that never reads. It is on
// for accepted streams. It is off for the others and for both ends of a pipe, since
// two throttled peers can wait for each other for ever.
func (s *Stream) SetThrottle(on bool) {
	held := s.heldBack()
	s.throttled = on
	if held && !on {
		s.resumeInput()
	}
}

func (s *Stream) openWriteOnly() { s.reading = readEnded }

func (s *Stream) setReader(fn func([]byte) int) {
	if s.more != nil {
		s.more.unread = false
	}
	s.onData = fn
	s.resumeInput()
}

// takeOverInput gives all input to fn, whatever the application had asked for.
func (s *Stream) takeOverInput(fn func([]byte) int) {
	s.paused, s.throttled, s.onEnd = false, false, nil
	s.setReader(fn)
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

// wantsInput reports whether OnData may be called.
func (s *Stream) wantsInput() bool {
	if s.onData == nil || s.paused || s.reading > readEnding || s.life != lifeOpen {
		return false
	}
	return s.flow <= flowGathering && s.more == nil || !s.heldBack()
}

// heldBack reports whether back-pressure is holding input back.
func (s *Stream) heldBack() bool {
	if s.more != nil && s.more.source != nil && s.more.source.dst.aboveHighWater() {
		return true
	}
	return s.throttled && s.aboveHighWater()
}

// resumeInput is called whenever wantsInput may have become true.
func (s *Stream) resumeInput() {
	s.updateActive()
	switch {
	case !s.wantsInput():
	case s.in == nil && s.reading == readOpen && !s.delivering:
		s.updateInterest()
	default:
		s.scheduleRedelivery()
	}
}

func (s *Stream) scheduleRedelivery() { s.loop.enqueueOnce(&s.redelivering, (*redelivery)(s)) }

// redelivery is a Stream in the pending queue.
type redelivery Stream

func (r *redelivery) run(*Loop) {
	s := (*Stream)(r)
	s.redelivering = false
	s.deliver(nil)
	if s.wantsInput() {
		s.updateInterest()
	}
}

// receive handles a readable event.
func (s *Stream) receive() {
	if s.life == lifeClosing {
		s.discardInput()
		return
	}
	if s.redelivering {
		return // what was kept goes first, or a slow consumer's input would pile up
	}
	for reads := 0; s.reading == readOpen && s.wantsInput(); reads++ {
		if reads == readsPerEvent || !s.readOnce() {
			s.flushNow() // the reply leaves while its buffer is still in the cache
			return
		}
	}
	s.updateInterest()
}

// readOnce reads and delivers, and reports whether there may be more.
func (s *Stream) readOnce() (more bool) {
	if s.more != nil && s.more.source != nil && s.more.source.canRelay() {
		return s.more.source.relay()
	}
	input, err := s.transport.Read(s.loop.streams.readBuffer())
	if !s.noteRead(len(input), err) {
		return false
	}
	s.deliver(input)
	return len(input) > readSize/2 // when level-triggered, a short read is a safe place to stop
}

// noteRead records the outcome of a read, and reports whether it brought input, the
// end or a failure.
func (s *Stream) noteRead(n int, err error) bool {
	switch {
	case err == nil:
	case transport.WouldBlock(err):
		s.postpone(Readable, err)
		return false
	default:
		s.endInput(err)
	}
	if s.more != nil {
		s.noteProgress(Readable)
	}
	return n > 0 || err != nil
}

// endInput records that no more is coming, and the first failure that is to blame.
func (s *Stream) endInput(err error) {
	s.reading = readEnding
	if err != io.EOF && s.extras().readErr == nil { //nolint:errorlint // bare
		s.more.readErr = s.describe("read", err)
	}
}

// drainInput gives fn, now, the input that has already arrived.
func (s *Stream) drainInput(fn func([]byte)) {
	for reads := 0; reads < readsToEmpty && s.reading == readOpen && !s.closed; reads++ {
		input, err := s.transport.Read(s.loop.streams.spareBuffer())
		if !s.noteRead(len(input), err) {
			return
		}
		if len(input) > 0 {
			fn(input)
		}
	}
}

// failAfterInput makes cause the stream's fate, once the application has had the input
// that has arrived. An alert in that input says more, and takes its place.
func (s *Stream) failAfterInput(cause error) {
	reader := s.onData != nil && s.life == lifeOpen && s.loop.isOpen()
	s.drainInput(func(p []byte) {
		if reader {
			s.keep(p)
		}
	})
	if x := s.extras(); x.readErr == nil || isSystemError(x.readErr) {
		x.readErr = cause
	}
	if !reader || s.reading > readEnding || s.in == nil && !s.delivering {
		s.abort(s.more.readErr)
		return
	}
	s.reading = readEnding
	s.scheduleRedelivery()
}

// deliver offers the kept input and then fresh, and after those the end if it has come.
func (s *Stream) deliver(fresh []byte) {
	if s.closed {
		return
	}
	if len(fresh) > 0 || s.in != nil {
		s.offer(fresh)
	}
	switch {
	case s.reading != readEnding || s.redelivering || !s.wantsInput():
	case s.holdsEnd():
		s.tellObservers(streamEndHeld)
	default:
		s.deliverEnd()
	}
}

// offer calls OnData for as long as it consumes, and keeps the rest.
func (s *Stream) offer(input []byte) {
	blocks := &s.loop.streams.blocks
	// The block is detached, so that closing in the callback cannot recycle it.
	kept := s.in
	s.in = nil
	if kept != nil {
		kept = blocks.Append(kept, input)
		input = kept.Bytes()
	}
	rest, returned := input, false
	s.delivering = true
	defer func() { // also when a tick's panic leaves the run
		s.delivering = false
		switch {
		case s.life != lifeOpen:
			blocks.Free(kept)
			return
		case kept != nil:
			s.keepInFront(blocks.Consume(kept, len(input)-len(rest)))
		case len(rest) > 0:
			s.keepInFront(blocks.Append(nil, rest))
		}
		// Input that is merely held back cannot grow: nothing is read until it has been offered.
		if !returned {
			s.scheduleRedelivery()
		} else if len(rest) > s.loop.opts.MaxInput && s.wantsInput() {
			s.abort(ErrBufferFull)
		}
	}()
	for consumed := 1; consumed > 0 && len(rest) > 0 && s.wantsInput(); {
		s.invoke(funcPC(s.onData), func() {
			for again := true; again; {
				consumed = 0
				n := s.onData(rest[:len(rest):len(rest)])
				if n < 0 || n > len(rest) {
					panic(fmt.Sprintf("evloop: OnData's callback consumed %d of %d bytes", n, len(rest)))
				}
				consumed, rest = n, rest[n:]
				again = n > 0 && len(rest) > 0 && s.loop.nothingBetweenCalls() && s.wantsInput()
			}
		})
	}
	returned = true
}

// keep adds a copy of p to the input that is waiting for OnData.
func (s *Stream) keep(p []byte) { s.in = s.loop.streams.blocks.Append(s.in, p) }

// keepInFront puts b back, ahead of what was kept while the callback had it.
func (s *Stream) keepInFront(b *buffer.Block) {
	later := s.in
	s.in = b
	s.keep(later.Bytes())
	s.loop.streams.blocks.Free(later)
}

// readKept moves input that is waiting for OnData to p.
func (s *Stream) readKept(p []byte) int {
	if x := s.more; x != nil && len(x.leftover) > 0 {
		n := copy(p, x.leftover)
		x.leftover = x.leftover[n:]
		return n
	}
	if s.in == nil {
		return 0
	}
	n := copy(p, s.in.Bytes())
	s.in = s.loop.streams.blocks.Consume(s.in, n)
	return n
}

func (s *Stream) dropInput() {
	s.loop.streams.blocks.Free(s.in)
	s.in = nil
}

// suspendInput keeps input from the application until restoreInput.
func (s *Stream) suspendInput() { s.reading = readSuspended }

// takeInput returns a copy of the kept input, and drops that.
func (s *Stream) takeInput() []byte {
	defer s.dropInput()
	return slices.Clone(s.in.Bytes())
}

// restoreInput goes on over t, from which input and err have been read already.
func (s *Stream) restoreInput(t transport.Transport, input []byte, err error) {
	s.transport, s.reading = t, readOpen
	if s.life == lifeOpen {
		s.keep(input)
	}
	s.noteRead(len(input), err)
	s.resumeInput()
}

func (s *Stream) deliverEnd() {
	if x := s.more; x != nil && x.readErr != nil {
		s.abort(x.readErr)
		return
	} else if x != nil && x.source != nil {
		x.source.endOfInput()
		return
	}
	rest, fn := s.in, s.onEnd
	s.in, s.reading = nil, readEnded
	s.updateActive()
	defer s.loop.streams.blocks.Free(rest)
	switch {
	case fn != nil:
		defer s.endRead()
		s.invoke(funcPC(fn), func() { fn(rest.Bytes()) })
	case rest != nil:
		s.closeWith(io.ErrUnexpectedEOF)
	default:
		s.closeWith(nil)
	}
}

// endRead finishes the reading direction.
func (s *Stream) endRead() {
	s.reading = readEnded
	s.updateActive()
	if s.writing == writeEnded {
		s.closeWith(nil)
	} else {
		s.updateInterest()
	}
}

// inputError returns why no more input will come, if that is so.
func (s *Stream) inputError() error {
	switch {
	case s.reading == readEnded:
		return io.EOF
	case s.life != lifeOpen:
		return s.closedError()
	}
	return nil
}

func (sh *streamShared) readBuffer() []byte {
	if sh.read == nil {
		sh.read = make([]byte, readSize)
	}
	return sh.read
}

func (sh *streamShared) spareBuffer() []byte {
	if sh.spare == nil {
		sh.spare = make([]byte, readSize)
	}
	return sh.spare
}

// isSystemError reports whether err comes from the kernel, and not from a protocol.
func isSystemError(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok
}
