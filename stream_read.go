package evloop

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/transport"
)

type readState uint8

const (
	readOpen      readState = iota
	readEnding              // the transport has no more input
	readEnded               // and the application knows
	readEndClosed           // and that closed the stream, for want of an OnEnd
	readSuspended           // the input is for a mark in the output queue, such as a handshake
)

const (
	readSize = 64 << 10
	// readsPerEvent keeps one busy peer from starving the others.
	readsPerEvent = 4

	// A callback that declines its input may have moved on to another state, so Resume and
	// OnData offer it again. After maxStaleOffers it is taken to be waiting for more.
	maxStaleOffers = 6
	staleOfferGap  = 10 * time.Millisecond
)

// lateEnd is the state of an end that OnEnd has put off with Unread.
type lateEnd struct {
	leastRest int   // that OnEnd has been given
	repeats   uint8 // since that last fell; after too many the end is parked, and does not follow
}

// OnData starts reading, or replaces the function that gets the input. It is given
// all unconsumed bytes, valid during the call only, and returns how many it consumed.
// While it makes progress and bytes remain it is called again, so it can parse one
// message per call. What it leaves comes back in front of the next bytes.
func (s *Stream) OnData(fn func(p []byte) (consumed int)) {
	s.loop.checkOwner("Stream.OnData")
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
// that OnData left. Writing still works. Without it the peer's end closes the stream,
// once no Flush, file or pipe into it is under way: orderly, or with
// [io.ErrUnexpectedEOF] if input was left over.
func (s *Stream) OnEnd(fn func(rest []byte)) {
	s.loop.checkOwner("Stream.OnEnd")
	require(fn != nil, "OnEnd", "callback")
	if !s.closed {
		retaken := s.retakeEnd()
		held := retaken || s.holdsEnd() || s.isEndParked()
		s.onEnd = fn
		s.unparkEnd()
		if held {
			s.resumeInput()
		}
	}
}

// Pause holds back data and the end alike.
func (s *Stream) Pause() {
	s.loop.checkOwner("Stream.Pause")
	s.retakeEnd()
	s.setPaused(true)
	if c := s.readingConn(); c != nil {
		c.restore.paused = true
	}
}

// Resume undoes Pause. What was kept is delivered without waiting for new input.
func (s *Stream) Resume() {
	s.loop.checkOwner("Stream.Resume")
	s.setPaused(false)
	if c := s.readingConn(); c != nil {
		c.restore.paused = false
	}
}

// SetThrottle sets whether OnData is held back while the stream's own backlog is
// above high water, which protects a server from a client that never reads. It is on
// for accepted streams. It is off for the others and for both ends of a pipe, since
// two throttled peers can wait for each other for ever.
func (s *Stream) SetThrottle(on bool) {
	s.loop.checkOwner("Stream.SetThrottle")
	held := s.heldBack()
	s.throttled = on
	if c := s.readingConn(); c != nil {
		c.restore.throttled = on
	}
	if held && !on {
		s.resumeInput()
	}
}

func (s *Stream) openWriteOnly() { s.reading = readEnded }

// setPaused tells the poller only if input arrives meanwhile, so pausing around each
// request costs no system call.
func (s *Stream) setPaused(paused bool) {
	resumed := s.paused && !paused
	s.paused = paused
	if resumed {
		s.unparkEnd()
		s.resumeInput()
	} else if paused {
		s.updateActive()
	}
}

func (s *Stream) setReader(fn func([]byte) int) {
	if s.more != nil {
		s.recallInput()
		s.retakeEnd()
		s.unparkEnd()
		s.more.unread = false
	}
	s.onData = fn
	s.resumeInput()
}

// takeOverInput gives all input to fn, whatever the application had asked for.
func (s *Stream) takeOverInput(fn func([]byte) int) {
	s.recallInput()
	s.paused, s.throttled, s.onEnd = false, false, nil
	s.setReader(fn)
}

// wantsInput reports whether OnData may be called.
func (s *Stream) wantsInput() bool {
	if s.onData == nil || s.paused || s.reading > readEnding || s.life != lifeOpen {
		return false
	}
	if s.more != nil && s.more.givenBack != nil { // the offer in progress is out of date
		return false
	}
	return s.flow <= flowGathering && s.more == nil || !s.heldBack()
}

// heldBack reports whether back-pressure is holding input back.
func (s *Stream) heldBack() bool {
	if s.more != nil && s.more.source != nil && s.more.source.dst.aboveHighWater() {
		return true
	}
	return s.throttled && s.aboveHighWater() && !s.letsInputIn()
}

// resumeInput is called whenever wantsInput may have become true.
func (s *Stream) resumeInput() {
	s.updateActive()
	if !s.wantsInput() {
		if s.more != nil {
			s.startProbing()
		}
		return
	}
	s.beginWait(Readable)
	switch {
	case s.in == nil && s.reading == readOpen && !s.delivering:
		s.updateInterest()
	case s.more == nil || s.more.staleOffers < maxStaleOffers:
		s.scheduleRedelivery()
	case !s.delivering: // it was waiting for something else, so the input may be wanted yet
		s.offerLater(staleOfferGap, s.scheduleRedelivery)
		s.updateInterest()
	}
}

// offerLater calls fn after d, unless the stream has closed or this is called again.
func (s *Stream) offerLater(d time.Duration, fn func()) {
	if s.more.retry != nil {
		s.more.retry.Stop()
	}
	s.more.retry = s.loop.newInternalTimer(realTimeTimer, fn)
	s.more.retry.Reset(d)
}

func (s *Stream) scheduleRedelivery() { s.loop.enqueueOnce(&s.redelivering, (*redelivery)(s)) }

// redelivery is a Stream in the pending queue.
type redelivery Stream

func (r *redelivery) run(*Loop) {
	s := (*Stream)(r)
	s.redelivering = false
	before := len(s.in.Bytes())
	s.deliver(nil)
	if before > 0 && len(s.in.Bytes()) == before {
		x := s.extras()
		x.staleOffers = min(x.staleOffers+1, maxStaleOffers)
	}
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
		more := reads < readsPerEvent && s.readOnce(reads == 0)
		if !more {
			s.flushNow() // the reply leaves while its buffer is still in the cache
			return
		}
	}
	s.updateInterest()
}

// readOnce reads and delivers, and reports whether there may be more.
func (s *Stream) readOnce(announced bool) (more bool) {
	if s.more != nil && s.more.source != nil && s.more.source.canRelay() {
		return s.more.source.relay()
	}
	input, err := s.transport.Read(s.loop.streams.readBuffer())
	news := s.noteRead(len(input), err)
	if !news {
		if announced && s.isBare() {
			s.mute(Readable)
		}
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
		s.more.staleOffers = 0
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

// failAfterInput makes cause the stream's fate, once the application has had the input
// that has arrived. An alert in that input says more, and takes its place.
func (s *Stream) failAfterInput(cause error) {
	x := s.extras()
	// The callback of a Flush or a file may start reading, for the answer to an upload.
	reader := (s.onData != nil || s.out.HasMarks()) && s.life == lifeOpen && s.loop.isOpen()
	if reader {
		s.drainInput(s.keep)
	} else if !s.isBare() {
		s.drainInput(func([]byte) {})
	}
	if x.readErr != nil && !isSystemError(x.readErr) {
		cause = x.readErr
	}
	// A terminal that has hung up has lost our output, and yet its own has an ordinary end.
	hungUp := s.transport.Kind() == transport.Pipe && s.reading == readEnding && x.readErr == nil
	if !reader || s.reading > readEnding || s.in == nil && !s.delivering && !hungUp {
		s.abort(cause)
		return
	}
	s.reading, x.closeCause, x.staleOffers = readEnding, cause, 0
	if !hungUp {
		x.readErr = cause
	}
	s.scheduleRedelivery()
	s.offerLater(s.loop.opts.CloseTimeout, func() { s.reset(cause) }) // a paused stream may never be resumed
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
	case !s.isEndParked():
		s.deliverEnd()
	case len(s.in.Bytes()) == 0: // there is nothing to keep for another reader
		s.endRead()
	default:
		s.updateActive()
	}
}

// offer calls OnData for as long as it consumes, and keeps the rest.
func (s *Stream) offer(input []byte) {
	blocks := &s.loop.streams.blocks
	// The block is detached, so that closing in the callback cannot recycle it.
	kept := s.detachInput()
	if kept != nil {
		kept = blocks.Append(kept, input)
		input = kept.Bytes()
	}
	rest, returned := input, false
	s.delivering = true
	if s.flow > flowGathering && s.throttled && s.aboveHighWater() && s.wantsInput() {
		s.more.backlog.mayReply = true
	}
	defer func() { // also when a tick's panic leaves the run
		s.delivering = false
		switch {
		case s.discardsInput():
			blocks.Free(kept)
			return
		case kept != nil:
			s.keepInFront(blocks.Consume(kept, len(input)-len(rest)))
		case len(rest) > 0:
			s.keepInFront(blocks.Append(nil, rest))
		}
		stale := len(rest) == len(input)
		if x := s.more; x != nil {
			stale = len(rest)+len(x.givenBack.Bytes()) == len(input)
			if !stale {
				x.staleOffers = 0
			}
			if x.givenBack != nil {
				s.keepGivenBack()
			}
		}
		if !returned {
			s.scheduleRedelivery()
		} else if len(rest) > 0 || stale {
			s.limitInput()
		}
		if s.reading == readSuspended {
			s.send(nil) // the mark has been waiting to learn what is left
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

// discardsInput reports whether the stream is closing, with no handshake left that needs the input.
func (s *Stream) discardsInput() bool {
	return s.closed || s.life > lifeDetaching && s.reading != readSuspended
}

func (s *Stream) deliverEnd() {
	switch x := s.more; {
	case x == nil:
	case x.readErr != nil:
		s.abort(x.readErr)
		return
	case x.source != nil:
		x.source.endOfInput()
		return
	case x.conn != nil && s.onEnd == nil:
		x.conn.offerEnd()
		return
	case x.conn != nil:
		x.conn.reading.waiters.wake((*Task).wakeNext)
	}
	s.reading = readEnded
	s.updateActive()
	switch fn := s.onEnd; {
	case fn != nil:
		var earlier *lateEnd
		if x := s.more; x != nil { // out of reach of the calls that OnEnd makes
			earlier, x.lateEnd = x.lateEnd, nil
		}
		rest := s.detachInput()
		defer s.loop.streams.blocks.Free(rest)
		defer func() {
			if s.reading == readEnding { // Unread has put input before it
				s.putOffEnd(earlier, len(rest.Bytes()))
			} else {
				s.endRead()
			}
		}()
		s.invoke(funcPC(fn), func() { fn(rest.Bytes()) })
	case s.in != nil: // it stays, for retakeEnd
		s.closeWhenIdle(io.ErrUnexpectedEOF)
	default:
		s.closeWhenIdle(nil)
	}
}

// retakeEnd undoes an end that no OnEnd has heard of, and that has not closed the stream
// because a reply is under way. So whoever now asks for the input gets the rest, and the end.
func (s *Stream) retakeEnd() (retaken bool) {
	x := s.more
	if x == nil || !x.closesWhenIdle || s.life != lifeOpen || s.reading != readEnded {
		return false
	}
	x.closesWhenIdle, x.closeCause, s.reading = false, nil, readEnding
	return true
}

// putOffEnd records that OnEnd has given back an end that came with rest bytes.
func (s *Stream) putOffEnd(earlier *lateEnd, rest int) {
	if earlier == nil || rest < earlier.leastRest {
		s.more.lateEnd = &lateEnd{leastRest: rest}
		return
	}
	earlier.repeats++
	s.more.lateEnd = earlier
}

// isEndParked reports whether OnEnd would only be told again what it keeps giving back.
func (s *Stream) isEndParked() bool {
	x := s.more
	return x != nil && x.lateEnd != nil && x.lateEnd.repeats >= maxStaleOffers &&
		len(s.in.Bytes()) >= x.lateEnd.leastRest && s.onEnd != nil && x.readErr == nil
}

// unparkEnd starts the count afresh, unless the call comes from OnData or OnEnd.
func (s *Stream) unparkEnd() {
	if x := s.more; x != nil && x.lateEnd != nil && !s.delivering {
		x.lateEnd = nil
		if s.reading == readEnded && s.life == lifeOpen { // the end is still owed
			s.reading = readEnding
		}
	}
}

// closeAfterPeer closes a stream because its peer has ended.
func (s *Stream) closeAfterPeer(cause error) {
	if s.writing == writeOpen {
		s.reading = readEndClosed
	}
	s.closeWith(cause)
}

// endRead finishes the reading direction.
func (s *Stream) endRead() {
	s.reading = readEnded
	s.updateActive()
	if s.writing >= writeEnded {
		s.closeWith(nil)
	} else {
		s.updateInterest()
	}
}

// inputError returns why no more input will come, if that is so.
func (s *Stream) inputError() error {
	switch {
	case s.reading == readEnded || s.reading == readEndClosed && s.closeError() == nil:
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
