package evloop

import (
	"fmt"
	"io"

	"github.com/evloop/evloop/internal/sys"
)

const (
	readSize = 64 << 10
	// readsPerEvent keeps one busy peer from starving the others.
	readsPerEvent = 4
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
	s.onData = fn
	s.resumeInput()
}

// OnEnd sets the function to call when the peer has finished sending, with the bytes
// that OnData left. Writing still works. Without it the peer's end closes the stream:
// orderly, or with [io.ErrUnexpectedEOF] if input was left over.
func (s *Stream) OnEnd(fn func(rest []byte)) {
	require(fn != nil, "OnEnd", "callback")
	if !s.closed {
		s.onEnd = fn
	}
}

// Pause holds back data and the end alike.
func (s *Stream) Pause() {
	// The poller is told only if input arrives meanwhile, so pausing around each
	// request costs no system call.
	s.state |= paused
	s.updateActive()
}

// Resume undoes Pause. What was kept is delivered without waiting for new input.
func (s *Stream) Resume() {
	if s.is(paused) {
		s.state &^= paused
		s.resumeInput()
	}
}

// SetThrottle sets whether OnData is held back while the stream's own backlog is
// above high water, which protects a server from a client that never reads. It is on
// for accepted streams. It is off for the others and for both ends of a pipe, since
// two throttled peers can wait for each other for ever.
func (s *Stream) SetThrottle(on bool) {
	held := s.heldBack()
	if s.state &^= throttles; on {
		s.state |= throttles
	} else if held {
		s.resumeInput()
	}
}

// wantsInput reports whether OnData may be called.
func (s *Stream) wantsInput() bool {
	if s.onData == nil || s.is(paused|readEnded|closing) {
		return false
	}
	return s.more == nil && s.out.Len() <= s.loop.opts.HighWater || !s.heldBack()
}

// heldBack reports whether back-pressure is holding input back.
func (s *Stream) heldBack() bool {
	if s.more != nil && s.more.source != nil && s.more.source.dst.aboveHighWater() {
		return true
	}
	return s.is(throttles) && s.aboveHighWater()
}

// resumeInput is called whenever wantsInput may have become true.
func (s *Stream) resumeInput() {
	s.updateActive()
	if !s.wantsInput() {
		return
	}
	if s.in == nil && !s.is(sawEnd|delivering) {
		s.updateInterest()
	} else {
		s.scheduleRedelivery()
	}
}

func (s *Stream) scheduleRedelivery() {
	if !s.is(redeliver) {
		s.state |= redeliver
		s.loop.enqueue((*redelivery)(s))
	}
}

// redelivery is a Stream in the pending queue.
type redelivery Stream

func (r *redelivery) run(*Loop) {
	s := (*Stream)(r)
	s.state &^= redeliver
	if s.deliver(nil); s.wantsInput() {
		s.updateInterest()
	}
}

func (sh *streamShared) readBuffer() []byte {
	if sh.read == nil {
		sh.read = make([]byte, readSize)
	}
	return sh.read
}

// receive handles a readable event.
func (s *Stream) receive() {
	if s.is(closing) {
		s.discardInput()
		return
	}
	if s.is(redeliver) {
		return // what was kept goes first, or a slow consumer's input would pile up
	}
	for reads := 0; s.wantsInput() && !s.is(sawEnd); reads++ {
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
	buf := s.loop.streams.readBuffer()
	var n int
	var err error
	if s.is(offLoop) {
		n, err = s.more.blocking.read(buf)
	} else {
		n, err = sys.Read(int(s.fd), s.is(isSocket), buf)
	}
	if !s.noteRead(n, err) {
		return false
	}
	if s.is(isTLS) {
		s.deliver(s.more.tls.decrypt(buf[:n]))
	} else {
		s.deliver(buf[:n])
	}
	return n == len(buf) // when level-triggered, a short read is a safe place to stop
}

// noteRead records the outcome of a read, and reports whether it brought data or the end.
func (s *Stream) noteRead(n int, err error) bool {
	if n == 0 && err == nil && s.is(sendingFile) && s.is(isTCP) {
		err = sys.LostPeer(int(s.fd)) // a reset is reported once, and sendfile may have been told
	}
	if err != nil {
		if outOfBuffers(err) {
			s.awaitBuffers(Readable)
		} else if !wouldBlock(err) {
			s.fail("read", err)
		}
		return false
	}
	if n == 0 {
		s.state |= sawEnd
	}
	s.progress()
	return true
}

// deliver offers the kept input and then fresh, and after those the end if it has come.
func (s *Stream) deliver(fresh []byte) {
	if s.closed {
		return
	}
	if len(fresh) > 0 || s.in != nil {
		s.offer(fresh)
	}
	if s.is(sawEnd) && !s.is(redeliver) && s.wantsInput() {
		s.deliverEnd()
	}
}

// offer calls OnData for as long as it consumes, and keeps the rest.
func (s *Stream) offer(input []byte) {
	blocks := &s.loop.streams.blocks
	// The block is detached, so that closing in the callback cannot recycle it.
	kept := s.in
	if s.in = nil; kept != nil {
		kept = blocks.Append(kept, input)
		input = kept.Bytes()
	}
	rest, returned := input, false
	s.state |= delivering
	defer func() { // also when a tick's panic leaves the run
		s.state &^= delivering
		switch {
		case s.is(closing):
			blocks.Free(kept)
			return
		case kept != nil:
			s.in = blocks.Consume(kept, len(input)-len(rest))
		default:
			s.in = blocks.Append(nil, rest)
		}
		// Input that is merely held back cannot grow: nothing is read until it has been offered.
		if !returned {
			s.scheduleRedelivery()
		} else if len(rest) > s.loop.opts.MaxInput && s.wantsInput() {
			s.abort(ErrBufferFull)
		}
	}()
	for consumed := 1; consumed > 0 && len(rest) > 0 && s.wantsInput(); {
		invokeFor(s, s.onData, func() {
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

func (s *Stream) deliverEnd() {
	if x := s.more; x != nil && x.readErr != nil {
		s.abort(x.readErr)
		return
	} else if x != nil && x.source != nil {
		x.source.endOfInput()
		return
	}
	rest, fn := s.in, s.onEnd
	s.in = nil
	s.state |= readEnded
	s.updateActive()
	defer s.loop.streams.blocks.Free(rest)
	switch {
	case fn != nil:
		defer s.endRead()
		invokeFor(s, fn, func() { fn(rest.Bytes()) })
	case rest != nil:
		s.closeWith(io.ErrUnexpectedEOF)
	default:
		s.closeWith(nil)
	}
}

// endRead finishes the reading direction.
func (s *Stream) endRead() {
	s.state |= readEnded
	s.updateActive()
	if s.is(writeEnded) {
		s.closeWith(nil)
	} else {
		s.updateInterest()
	}
}
