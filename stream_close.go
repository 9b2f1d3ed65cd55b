package evloop

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/evloop/evloop/internal/linger"
	"github.com/evloop/evloop/internal/transport"
)

type lifeState uint8

const (
	lifeOpen      lifeState = iota
	lifeDetaching           // Detach was called: output is delivered and input kept
	lifeClosing             // Close was called: output is delivered and input discarded
	lifeDelivered           // there is nothing left to wait for
	lifeClosed              // the transport has been released
)

// closeWait is how long Loop.Close gives the kernel, in all, to send what it holds.
const closeWait = 100 * time.Millisecond

// lingering is the state of a stream between Close and its release. It follows the real clock.
type lingering struct {
	linger.State
	timer Timer
}

// Close delivers every byte written, then closes the stream; input is discarded from
// now on. If the peer takes nothing for [Options.CloseTimeout], the stream is aborted
// with [os.ErrDeadlineExceeded]. It returns [ErrClosed] if the stream is closing
// already, as it may be by itself.
func (s *Stream) Close() error {
	s.loop.checkOwner("Stream.Close")
	if s.life != lifeOpen {
		return ErrClosed
	}
	s.closeWith(nil)
	return nil
}

// Abort closes the stream now. Output that has not been sent is dropped, a TCP peer
// sees a reset, and OnClose gets [ErrClosed].
func (s *Stream) Abort() {
	s.loop.checkOwner("Stream.Abort")
	s.reset(ErrClosed)
}

func (s *Stream) isReleased() bool       { return s.closed }
func (s *Stream) hasCloseCallback() bool { return s.onClose != nil }

// closeWhenIdle closes a stream whose peer has ended, once no reply is under way.
func (s *Stream) closeWhenIdle(cause error) {
	replying := s.out.HasMarks() || s.owed > 0 || s.isPipeDestination()
	if !replying || s.writing != writeOpen {
		s.closeAfterPeer(cause)
		return
	}
	x := s.extras()
	x.closesWhenIdle, x.closeCause = true, cause
	s.updateInterest()
	s.startProbing()
}

// complete runs the callback of a Flush, a file or a pipe, which may go on with the reply.
func (s *Stream) complete(pc uintptr, run func()) {
	defer s.closeIfIdle() // also when a tick's panic leaves the run
	s.invoke(pc, run)
}

func (s *Stream) closeIfIdle() {
	if s.more != nil && s.more.closesWhenIdle && s.life == lifeOpen {
		s.closeWhenIdle(s.more.closeCause)
	}
}

// closeWith closes in an orderly way, and gives OnClose cause if nothing else goes wrong.
func (s *Stream) closeWith(cause error) {
	if s.life != lifeOpen {
		return
	}
	if s.writing == writeFailed {
		s.reset(s.closeError())
		return
	}
	s.life = lifeClosing
	if s.discardsInput() {
		s.dropInput()
	}
	s.updateActive()
	if x := s.more; cause == nil && x != nil && x.readErr != nil && !isSystemError(x.readErr) {
		cause = x.readErr // an alert that had arrived
	}
	if cause != nil {
		s.extras().closeCause = cause
	}
	s.closePipes()
	s.tellObservers(streamClosing)
	switch s.writing {
	case writeOpen:
		s.queueEnd()
	case writeEnded:
		s.finishClose()
	}
	if s.writing == writeEnding {
		s.keepLingering()
	}
}

// closesAtOnce reports whether releasing a plain socket can stand for telling the peer
// of the end and for lingering, which saves a short connection a system call.
func (s *Stream) closesAtOnce() bool {
	if s.life == lifeClosing && s.isBare() && s.isDelivered() && !s.closed {
		s.life = lifeDelivered
	}
	return s.life >= lifeDelivered
}

// isDelivered reports whether a stream with an empty queue has nothing to linger for.
func (s *Stream) isDelivered() bool {
	switch {
	case s.transport.Kind() == transport.Pipe:
		return true
	case s.transport.Kind() == transport.Memory && !transport.HalfCloses(s.transport): // only closing can tell the peer
		return true
	case s.isBare() && !s.fd.Used(): // no output to protect, but unread input would turn the end into a reset
		return !s.readAndDiscard()
	}
	return s.reading != readOpen && s.transport.Outstanding(transport.Undelivered) == 0
}

// finishClose is called when the kernel has taken the last byte of a closing stream.
func (s *Stream) finishClose() {
	if s.closed {
		return
	}
	s.stopTimeouts()
	if s.life == lifeDelivered || s.isDelivered() {
		s.release(s.closeError(), false)
	} else if !s.closed {
		s.keepLingering()
	}
}

// keepLingering notes progress and schedules the next check.
func (s *Stream) keepLingering() {
	x := s.extras()
	if x.linger == nil {
		x.linger = &lingering{timer: *s.loop.newInternalTimer(realTimeTimer, s.checkLinger)}
	}
	now, inCrowd := s.loop.clock.uptime(), false
	if s.writing == writeEnded && s.mayCloseLate() {
		inCrowd = s.loop.streams.closes.Join(now)
	}
	gap := x.linger.Begin(now, inCrowd)
	if !x.patient || s.writing == writeEnded {
		x.linger.timer.Reset(gap)
	}
	s.updateDelivery()
	s.updateInterest()
}

// mayCloseLate reports whether s is a server's socket whose place no client is waiting for.
// A clock that is not the system's would jump past an end that nothing polls for.
func (s *Stream) mayCloseLate() bool {
	_, hasDescriptor := s.fd.Number()
	accepted := s.origin != nil && s.origin.listener != nil
	return hasDescriptor && accepted && !s.origin.listener.isCapped() && s.loop.clock.isSystem
}

// discardsAsItArrives reports whether a closing stream is to be polled for input.
func (s *Stream) discardsAsItArrives() bool {
	return s.life == lifeClosing && (s.more == nil || s.more.linger == nil || s.more.linger.Polled())
}

// readAndDiscard reports whether there was input. A failure aborts the stream.
func (s *Stream) readAndDiscard() bool {
	if s.reading != readOpen {
		return false
	}
	input, err := s.transport.Read(s.loop.streams.spareBuffer())
	if _, harmless := errors.AsType[transport.LateReset](err); harmless {
		err = io.EOF
	}
	if err != nil {
		s.noteRead(0, err)
	}
	if s.more != nil && s.more.readErr != nil {
		s.reset(s.more.readErr)
	}
	return len(input) > 0
}

// discardInput handles a readable event while lingering.
func (s *Stream) discardInput() {
	s.noteDiscarded()
	if s.reading == readEnding && !s.closed {
		s.checkLinger()
	}
}

func (s *Stream) noteDiscarded() {
	sending := s.readAndDiscard()
	if sending {
		s.more.linger.Heard(s.loop.clock.uptime())
	}
}

func (s *Stream) checkLinger() {
	s.noteDiscarded() // if the loop is late, the peer only seems quiet
	if s.closed {
		return
	}
	g, facts := s.more.linger, s.lingerFacts()
	verdict, gap := g.Check(s.loop.clock.uptime(), facts)
	var err error
	if !facts.Delivered {
		err = s.lateError()
	}
	switch {
	case verdict == linger.Done:
		s.release(s.closeError(), false)
	case err != nil:
		s.reset(s.describe("write", err))
	case s.more.patient && !facts.Delivered: // the end of the output starts the checks again
	case verdict == linger.Stalled:
		s.reset(os.ErrDeadlineExceeded)
	default:
		g.timer.Reset(gap)
	}
	s.updateInterest()
}

func (s *Stream) lingerFacts() linger.Facts {
	f := linger.Facts{
		Delivered: s.writing == writeEnded && s.transport.Outstanding(transport.Undelivered) == 0,
		PeerEnded: s.reading != readOpen,
		NeedsEnd:  s.awaitsPeersEnd(),
		Timeout:   s.loop.opts.CloseTimeout,
	}
	if !f.Delivered {
		f.Undone = s.out.Len() + s.transport.Outstanding(transport.Unread)
	}
	return f
}

// awaitsPeersEnd reports whether only that can show that the peer has a large output.
func (s *Stream) awaitsPeersEnd() bool {
	return s.isServed() && s.origin.conn.MayBeSending() && transport.HalfCloses(s.transport)
}

// lateError returns a reset that came after the peer's end, when no read is left to report it.
func (s *Stream) lateError() error {
	if s.reading == readOpen || s.reading == readSuspended {
		return nil
	}
	return s.transport.Err()
}

// closeForShutdown closes a connection that was not worth waiting for, and reports
// whether it did. An abort would destroy the output that the kernel still has.
func (s *Stream) closeForShutdown() bool {
	if s.life != lifeOpen || s.transport.Kind() != transport.TCP {
		return false
	}
	s.closeWith(nil)
	return true
}

// endLingering finishes a stream that only waits for its peer's end, which is no loss.
func (s *Stream) endLingering() {
	if s.life == lifeClosing && s.writing == writeEnded && s.transport.Outstanding(transport.Undelivered) == 0 {
		s.release(s.closeError(), false)
	}
}

// abort is reset, except that Loop.Close spares a stream whose output the kernel can finish.
func (s *Stream) abort(cause error) {
	if s.closed {
		return
	}
	spared := s.loop.isClosing() && cause == ErrClosed && s.kernelCanFinish() //nolint:errorlint // no other cause
	if !spared {
		s.reset(cause)
		return
	}
	s.awaitSent()
	if s.closed {
		return
	}
	// What the kernel still holds may well arrive, but nobody is left to see that it does.
	s.reportLoss(cause)
	if s.life != lifeOpen && (s.more == nil || !s.more.lost) {
		cause = s.closeError()
	}
	s.release(cause, false)
}

// awaitSent gives the kernel a moment to send what it holds, in a loop that is closing.
func (s *Stream) awaitSent() {
	if s.loop.sim != nil { // its time stands still meanwhile
		return
	}
	for !s.closed && s.transport.Outstanding(transport.Unsent) > 0 && s.loop.closingFor() < closeWait {
		time.Sleep(time.Millisecond)
	}
}

// closingFor returns how long ago Loop.Close first waited for output.
func (l *Loop) closingFor() time.Duration {
	if l.streams.firstWait.IsZero() {
		l.streams.firstWait = time.Now()
	}
	return time.Since(l.streams.firstWait)
}

// kernelCanFinish reports whether a plain close, with no loop left to linger, will
// give the peer all that was written and not pass off a cut transfer as a whole one.
func (s *Stream) kernelCanFinish() bool {
	if f, ok := s.transport.(transport.Finisher); ok && s.out.Len() > 0 {
		f.Finish()
		s.send(nil) // collects the transfer that was under way
		for before := 0; s.out.Len() != before && !s.hasFinishedTooLong(); {
			before = s.out.Len()
			s.send(nil)
		}
	}
	if s.out.Len() > 0 || s.out.HasMarks() || s.isPipeDestination() || s.writing == writeFailed {
		return false
	}
	if s.closed || s.transport.Kind() != transport.TCP || s.reading != readOpen {
		return true
	}
	input, _ := s.transport.Read(s.loop.streams.spareBuffer()) // an error means no input
	return len(input) == 0
}

// hasFinishedTooLong keeps peers that are slow but steady from holding Loop.Close up.
func (s *Stream) hasFinishedTooLong() bool {
	return s.out.Len() > 0 && s.transport.Kind() != transport.Pipe && s.loop.closingFor() >= linger.Max
}

// reset closes the stream now, in a way that a peer cannot take for an orderly end.
func (s *Stream) reset(cause error) {
	if s.closed {
		return
	}
	if s.writing == writeFailed {
		cause = s.closeError()
	} else {
		s.collectSent()
		s.reportLoss(cause)
	}
	s.release(cause, true)
}

// reportLoss sees to it that somebody hears of the output that is about to be dropped.
func (s *Stream) reportLoss(cause error) {
	dropped := s.out.Len() + s.transport.Outstanding(transport.Unsent)
	if x := s.more; x != nil && x.waitsAtLimit && errors.Is(x.closeCause, errOutputWait) {
		s.loop.noteLoss("evloop: standard output was cut short: %w", x.closeCause)
	}
	if dropped == 0 && s.filesQueued() == 0 {
		if isSystemError(cause) && s.transport.Outstanding(transport.Undelivered) > 0 {
			s.extras().lost = true // sent, to a peer that had left
		}
		return
	}
	s.extras().lost = true
	s.loop.noteLoss("evloop: Close dropped written bytes (%d on the first such stream): %w", dropped, cause)
	if s.onClose == nil {
		s.loop.logger().Warn("evloop: stream dropped written bytes", "remote", s.RemoteAddr(), "bytes", dropped, "error", cause)
	}
}

// logIfUnheard logs a failure that no callback is there to be told of. Any peer can
// cause one, so a flood of them is only counted.
func (s *Stream) logIfUnheard(what string, err error) {
	const burst = 20
	if err == nil || s.onClose != nil || isCancellation(err) {
		return
	}
	faults := &s.loop.streams.faults
	faults.burst = burst
	faults.log(s.loop, "evloop: "+what+" failed, with no callback to tell", "remote", s.RemoteAddr(), err)
}

// hasOtherListener reports whether something other than OnClose has heard, or will hear,
// why the stream is closing.
func (s *Stream) hasOtherListener(cause error) bool {
	x := s.more
	_, panicked := errors.AsType[*PanicError](cause)
	return panicked || s.out.Len() > 0 || x.source != nil || x.sink != nil || x.observers != nil || s.out.HasMarks()
}

// abortAndDiscard aborts a readable pipe, but leaves the pipe open and discards its
// input until it ends, so that the writer gets no SIGPIPE.
func (s *Stream) abortAndDiscard(cause error) {
	if s.closed {
		return
	}
	c := transport.Connection{FD: s.fd, Lacks: transport.Writable}
	if !s.isBare() {
		c.Other = s.transport
	}
	s.stopWatching()
	s.finishRelease(cause)
	rest := s.loop.newStream(c, nil)
	rest.Unref()
	rest.OnData(func(p []byte) int { return len(p) })
}

// release gives up everything that the stream holds, and schedules its close callback.
func (s *Stream) release(cause error, reset bool) {
	if s.closed {
		return
	}
	s.stopWatching()
	done := s.transport.Close(reset && !s.isShared())
	s.finishRelease(cause)
	if !done {
		s.owed++
		s.backlog().delivery.start(s, s.site())
	}
}

// endpointClosed follows a Close of the transport that had to wait.
func (s *Stream) endpointClosed() {
	s.owed--
	s.more.backlog.delivery.stop()
}

// beginDetach makes m the last of the output, and keeps the input for it.
func (s *Stream) beginDetach(m mark) {
	s.life = lifeDetaching
	s.suspendInput()
	s.updateActive()
	s.queueLast(m)
	if !s.closed {
		s.keepLingering()
	}
}

// endDetach undoes beginDetach, whose mark is now done.
func (s *Stream) endDetach(reading readState) {
	s.life = lifeOpen
	s.stopLingering()
	s.reopenOutput()
	s.unsuspendInput(reading)
	s.updateDelivery()
}

func (s *Stream) stopLingering() {
	if g := s.more.linger; g != nil {
		g.timer.Stop()
		s.more.linger = nil
	}
}

// finishDetach releases the stream, and returns its transport as a connection. With
// ErrAgain, it must be called again once the stream is readable.
func (s *Stream) finishDetach() (net.Conn, error) {
	if err := s.resetIfReadFailed(); err != nil {
		return nil, err
	}
	s.stopWatching() // only a transport without a descriptor makes its caller wait
	conn, input, err := s.transport.(transport.Detacher).Detach()
	if err != nil {
		if !transport.WouldBlock(err) {
			s.finishRelease(err)
		}
		return nil, err
	}
	conn = transport.Detached(conn, append(s.takeInput(), input...), s.LocalAddr(), s.RemoteAddr())
	s.finishRelease(nil)
	return conn, nil
}

// resetIfReadFailed keeps a socket from passing to an owner who would never hear of its
// failure, which the kernel reports only once.
func (s *Stream) resetIfReadFailed() error {
	err := s.extras().readErr
	if err != nil {
		s.reset(err)
	}
	return err
}

func (s *Stream) stopWatching() {
	if fd, ok := s.fd.Number(); ok {
		s.loop.unclaim(fd)
	}
}

func (s *Stream) finishRelease(cause error) {
	s.life = lifeClosed
	if cause != nil {
		s.extras().closeCause = cause
		if !s.hasOtherListener(cause) {
			s.logIfUnheard("a stream", cause)
		}
	}
	var closed func()
	if s.more != nil && s.more.observers != nil {
		closed = func() { s.tellObservers(streamClosed) }
	}
	s.finishThen(cause, closed)
	s.dropInput()
	s.dropOutput(cause) // nil only if the bytes have all left, as after Detach
	s.onData, s.onEnd = nil, nil
	if s.origin != nil && s.origin.listener != nil {
		s.origin.listener.connectionEnded()
	}
	x := s.more
	if x == nil {
		return
	}
	if x.linger != nil {
		x.linger.timer.Stop()
	}
	if x.retry != nil {
		x.retry.Stop()
	}
	if x.backlog != nil && x.backlog.probe != nil {
		x.backlog.probe.Stop()
	}
	x.shortage.stop()
	s.stopTimeouts()
	s.updateDelivery()
	s.tellObservers(streamClosing)
	s.cancelPipes(cmp.Or(cause, ErrClosed))
}

// allStreams returns the open streams, which the caller may close as it goes.
func (l *Loop) allStreams() (all []*Stream) {
	for r := range l.resources() {
		if s, ok := r.(*Stream); ok {
			all = append(all, s)
		}
	}
	return all
}

// bePatient exempts a stream from CloseTimeout, and with waits also from being aborted for its backlog.
func (s *Stream) bePatient(waits bool) *Stream {
	x := s.extras()
	x.patient, x.waitsAtLimit = true, waits
	return s
}
