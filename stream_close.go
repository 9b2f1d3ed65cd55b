package evloop

import (
	"cmp"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Closing a socket that has unread input resets it, and the reset destroys output
// that is still on its way. So a closing stream lingers: it discards input until the
// peer has all the bytes and has either ended or gone quiet.
const (
	quietPeer   = 20 * time.Millisecond  // if it has sent nothing since Close
	quietSender = 250 * time.Millisecond // if it has
	maxLinger   = 2 * time.Second        // for a peer that has everything and never stops sending
	maxCheckGap = time.Second            // the kernel does not announce acknowledgements
)

// linger is the state of a stream between Close and its release. Times are real.
type linger struct {
	timer      *Timer
	undone     int     // bytes not yet delivered, at the last check
	progressAt instant // when that last changed
	quietAt    instant // from when the peer counts as quiet
}

// Close delivers every byte written, then closes the stream; input is discarded from
// now on. If the peer takes nothing for [Options.CloseTimeout], the stream is aborted
// with [os.ErrDeadlineExceeded]. It returns [ErrClosed] the second time.
func (s *Stream) Close() error {
	if s.is(closing) {
		return ErrClosed
	}
	s.closeWith(nil)
	return nil
}

// closeWith closes in an orderly way, and gives OnClose cause if nothing else goes wrong.
func (s *Stream) closeWith(cause error) {
	if s.is(closing) {
		return
	}
	s.state |= closing
	s.dropInput()
	s.updateActive()
	if cause != nil {
		s.extras().closeCause = cause
	}
	s.closePipes()
	s.tellFollower()
	if s.shutWrite(); s.is(blocked|sendingFile) && !s.closed {
		s.keepLingering()
	}
}

func (s *Stream) dropInput() {
	s.loop.streams.blocks.Free(s.in)
	s.in = nil
}

// startLinger is called when the kernel has taken the last byte of a closing stream.
func (s *Stream) startLinger() {
	s.stopIdleTimeout()
	if !s.is(isSocket) {
		s.release(s.closeCause())
		return
	}
	var done bool
	if s.is(hasWritten) {
		done = s.is(sawEnd) && s.unacked() == 0
	} else { // there is no output to protect, but unread input would turn the end into a reset
		done = s.is(sawEnd) || !s.readAndDiscard()
	}
	switch {
	case s.closed:
	case done:
		s.release(s.closeCause())
	default:
		s.tellEnd()
		s.keepLingering()
	}
}

func (s *Stream) closeCause() error {
	if s.more == nil {
		return nil
	}
	return s.more.closeCause
}

// keepLingering notes progress and schedules the next check.
func (s *Stream) keepLingering() {
	x := s.extras()
	if x.linger == nil {
		x.linger = &linger{timer: s.loop.newInternalTimer(realTimeTimer, s.checkLinger)}
	}
	x.linger.progressAt = s.loop.clock.real()
	x.linger.timer.Reset(quietPeer)
	s.updateDelivery()
	s.updateInterest()
}

// readAndDiscard reports whether there was input.
func (s *Stream) readAndDiscard() bool {
	n, err := s.readTrash()
	if n == 0 {
		s.noteRead(n, err)
	}
	return n > 0
}

func (s *Stream) readTrash() (int, error) {
	shared := &s.loop.streams
	if shared.trash == nil {
		shared.trash = make([]byte, readSize)
	}
	return sys.Read(int(s.fd), s.is(isSocket), shared.trash)
}

// discardInput handles a readable event while lingering.
func (s *Stream) discardInput() {
	if s.readAndDiscard() {
		s.more.linger.quietAt = s.loop.clock.real().add(quietSender)
	} else if s.is(sawEnd) && !s.closed {
		s.checkLinger()
		s.updateInterest()
	}
}

func (s *Stream) checkLinger() {
	g, now := s.more.linger, s.loop.clock.real()
	undone := s.out.Len() + s.unacked()
	if undone != g.undone {
		g.undone, g.progressAt = undone, now
	}
	stalled, timeout := time.Duration(now-g.progressAt), s.loop.opts.CloseTimeout
	if undone == 0 && !s.is(sendingFile) {
		if s.is(sawEnd) || now >= g.quietAt || stalled >= min(maxLinger, timeout) {
			s.release(s.more.closeCause)
			return
		}
	} else if err := s.lateError(); err != nil {
		s.fail("write", err)
		return
	} else if stalled >= timeout {
		s.abort(os.ErrDeadlineExceeded)
		return
	}
	g.timer.Reset(min(max(stalled/4, quietPeer), maxCheckGap, max(timeout-stalled, 0)))
}

// lateError returns a reset that came after the peer's end, when no read is left to report it.
func (s *Stream) lateError() error {
	if !s.is(sawEnd) || !s.is(isSocket) {
		return nil
	}
	if err := sys.PendingError(int(s.fd)); err != nil || !s.is(isTCP) {
		return err
	}
	// The kernel reports a reset once, and some other call may have been told. An
	// orderly end leaves no peer either, but only with every byte acknowledged.
	if err := sys.LostPeer(int(s.fd)); err != nil && s.unacked() > 0 {
		return err
	}
	return nil
}

// Abort closes the stream now. Output that has not been sent is dropped, a TCP peer
// sees a reset, and OnClose gets [ErrClosed].
func (s *Stream) Abort() { s.cut(ErrClosed) }

// cut is abort with a reset in every case, even inside Loop.Close.
func (s *Stream) cut(cause error) {
	s.state |= cutShort
	s.abort(cause)
}

func (s *Stream) abort(cause error) {
	if s.is(offLoop) && !s.closed && s.loop.isClosing() {
		s.more.blocking.lastWrites()
	}
	if s.closed {
		return
	}
	l, dropped := s.loop, s.Buffered()
	if l.isClosing() && cause == ErrClosed && dropped == 0 && s.kernelCanFinish() { //nolint:errorlint // no other cause
		if s.is(closing) {
			cause = s.closeCause()
		}
		s.release(cause)
		return
	}
	if s.is(isTCP) {
		dropped += sys.Unsent(int(s.fd))
		sys.ResetOnClose(int(s.fd))
	}
	lost := dropped > 0 || s.is(sendingFile)
	if lost {
		l.noteLoss("evloop: Close dropped written bytes (%d on the first such stream): %w", dropped, cause)
	}
	if lost && s.onClose == nil {
		l.logger().Warn("evloop: stream dropped written bytes", "remote", s.RemoteAddr(), "bytes", dropped, "error", cause)
	}
	s.extras().closeCause = cause
	s.release(cause)
}

// kernelCanFinish reports whether a plain close, with no loop left to linger, will
// give the peer all that was written and not pass off a cut transfer as a whole one.
func (s *Stream) kernelCanFinish() bool {
	if s.is(cutShort|sendingFile) || s.more != nil && s.more.sink != nil {
		return false
	}
	if !s.is(isTCP) || s.is(sawEnd) {
		return true
	}
	n, _ := s.readTrash() // an error means no input
	return n == 0
}

// release gives up everything that the stream holds, and schedules its close callback.
func (s *Stream) release(cause error) {
	s.state |= closing | writeShut
	if s.more != nil && s.more.onRelease != nil {
		s.more.onRelease(cause)
	}
	s.loop.unclaim(int(s.fd))
	if !s.descriptorLent() {
		_ = unix.Close(int(s.fd)) // a socket or pipe has no error left to report
	}
	s.finish(cause)
	s.dropInput()
	s.dequeue(s.out.Len())
	s.onData, s.onEnd = nil, nil
	if s.listener != nil {
		s.listener.connectionEnded()
	}
	x := s.more
	if x == nil {
		return
	}
	if x.tls != nil {
		x.tls.takeGathered()
	}
	if x.linger != nil {
		x.linger.timer.Stop()
	}
	x.shortage.stop()
	s.stopIdleTimeout()
	s.updateDelivery()
	s.completeFlushes(cmp.Or(cause, ErrClosed))
	s.tellFollower()
	if s.is(sendingFile) {
		s.abandonFiles(cmp.Or(cause, ErrClosed))
	}
	for _, p := range [...]*pipe{x.source, x.sink} {
		if p != nil {
			p.cancel(cmp.Or(cause, ErrClosed))
		}
	}
}
