package evloop

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/sys"
)

// Stream is a TCP, TLS or Unix connection, a pipe, or a standard stream. It is
// active, and keeps the loop alive, while it is reading or has an idle timeout.
// Output that is still to be delivered keeps the loop alive in any case.
//
// An idle stream holds no buffer and no goroutine.
type Stream struct {
	handle
	fd    int32
	state streamState

	onData func([]byte) int
	onEnd  func([]byte)
	in     *buffer.Block // received, and not yet consumed
	out    buffer.Queue  // written, and not yet with the kernel

	// The addresses of an accepted TCP stream, in less room than a net.Addr takes.
	listener *Listener
	peer     netip.AddrPort
	localIP  *netip.Addr // nil unless the listener has a wildcard address

	more *streamExtras // see extras
}

// streamState is a set of flags. They share a word because a server may hold a
// million streams.
type streamState uint32

const (
	isSocket streamState = 1 << iota
	isTCP
	isTLS
	offLoop   // the descriptor may block, so a blockingIO stands in for it
	throttles // no input while the backlog is above high water

	paused
	delivering // OnData is running
	redeliver  // a delivery of kept input is in the pending queue
	sawEnd     // the kernel has no more input
	readEnded  // and the application knows

	hasWritten
	gathering  // in the loop's list of streams to flush
	blocked    // waiting for the kernel to take more
	writeShut  // no more writes are accepted
	writeEnded // and the peer has been told
	endCounted // and the kernel counts that as a byte to deliver

	sendingFile // more.files is not done with, and writes wait behind it
	fileBlocked // sendfile is waiting for the kernel to take more
	shutDue     // writeShut, once the files are sent

	closing  // Close was called
	cutShort // its end must not look orderly
)

// is reports whether any of the flags is set.
func (s *Stream) is(flags streamState) bool { return s.state&flags != 0 }

// streamExtras is the state that a plain, accepted stream never needs.
type streamExtras struct {
	local, remote net.Addr
	tls           *tlsLayer
	blocking      *blockingIO
	readErr       error // takes the place of the end of input

	sent       int64 // counts from when the extras were made
	flushes    flushQueue
	files      *fileQueue
	delivery   deliveryRequest
	source     *pipe // the pipe that reads this stream
	sink       *pipe // the pipe that writes it
	idle       *idleTimeout
	linger     *linger
	shortage   *shortage
	closeCause error
	onRelease  func(cause error) // tells the stream's maker, while the descriptor is still open
	follower   streamFollower
}

// A streamFollower waits on a stream without taking the application's callbacks.
type streamFollower interface {
	// changed is called when the backlog falls below high water, and on closing.
	// It runs no callback.
	changed()
}

func (s *Stream) tellFollower() {
	if s.more != nil && s.more.follower != nil {
		s.more.follower.changed()
	}
}

func (s *Stream) extras() *streamExtras {
	if s.more == nil {
		s.more = new(streamExtras)
	}
	return s.more
}

// streamShared is what all the streams of a loop share.
type streamShared struct {
	backlog atomic.Int64 // the sum of Buffered; only the loop writes it
	blocks  buffer.Pool
	read    []byte // lent to each stream in turn
	plain   []byte // likewise, for what TLS decrypts
	trash   []byte // for input to discard: a callback can close a stream while read is lent
	vec     [sys.MaxVec][]byte
	relay   sharedRelay //nolint:unused // on macOS
	ports   *portSet    // nil unless the loop is in a group
}

// newStream takes ownership of fd, which is non-blocking.
func (l *Loop) newStream(fd int, state streamState) *Stream {
	s := &Stream{handle: handle{loop: l}, fd: int32(fd), state: state}
	l.claim(fd, s)
	return s
}

// LocalAddr returns this end's address, also after closing. It is nil for a pipe.
func (s *Stream) LocalAddr() net.Addr {
	switch {
	case s.more != nil && s.more.local != nil:
		return s.more.local
	case s.localIP != nil:
		return net.TCPAddrFromAddrPort(netip.AddrPortFrom(*s.localIP, s.listener.port))
	case s.listener != nil:
		return s.listener.addr
	}
	return nil
}

// RemoteAddr returns the peer's address, also after closing. It is nil for a pipe.
func (s *Stream) RemoteAddr() net.Addr {
	switch {
	case s.more != nil && s.more.remote != nil:
		return s.more.remote
	case s.peer.IsValid():
		return net.TCPAddrFromAddrPort(s.peer)
	case s.listener != nil:
		return &net.UnixAddr{Net: "unix"}
	}
	return nil
}

// Control calls fn with the stream's descriptor, to get or set socket options, and
// returns its error. The descriptor stays the stream's: fn must not keep or close it.
func (s *Stream) Control(fn func(fd int) error) error {
	require(fn != nil, "Control", "callback")
	if s.closed {
		return ErrClosed
	}
	return fn(int(s.fd))
}

// idleTimeout is pushed back by all progress.
type idleTimeout struct {
	timer   *Timer
	after   time.Duration
	unacked int // when the timer last fired
}

// SetIdleTimeout aborts the stream with [os.ErrDeadlineExceeded] once it has made no
// progress in either direction for d. Zero or less switches that off. A peer that
// stops with output still in the kernel may take up to twice d to be noticed.
func (s *Stream) SetIdleTimeout(d time.Duration) {
	if d <= 0 || s.closed {
		s.stopIdleTimeout()
	} else {
		x := s.extras()
		if x.idle == nil {
			x.idle = &idleTimeout{timer: s.loop.newInternalTimer(internalTimer, s.checkIdle)}
		}
		x.idle.after = d
		s.progress()
	}
	s.updateActive()
}

func (s *Stream) stopIdleTimeout() {
	if s.more != nil && s.more.idle != nil {
		s.more.idle.timer.Stop()
		s.more.idle = nil
	}
}

func (s *Stream) progress() {
	if s.more != nil {
		s.more.progress()
	}
}

func (x *streamExtras) progress() {
	if x.shortage.progress(); x.idle != nil {
		x.idle.timer.Reset(x.idle.after)
	}
}

func (s *Stream) checkIdle() {
	// A slow peer can take megabytes from the kernel before the loop hears of it.
	idle := s.more.idle
	if n := s.unacked(); n > 0 && n != idle.unacked {
		idle.unacked = n
		s.progress()
		return
	}
	s.abort(os.ErrDeadlineExceeded)
}

// unacked returns how many bytes the kernel has taken and not yet delivered.
func (s *Stream) unacked() int {
	if !s.is(isTCP) {
		return 0
	}
	n := sys.Unacked(int(s.fd))
	if s.is(endCounted) && n == 1 {
		return 0 // only the end, whose acknowledgement peers delay
	}
	return n
}

func (s *Stream) ready(events Events) {
	if events&Writable != 0 {
		s.send(nil)
	}
	if events&Readable != 0 && !s.closed {
		s.receive()
	}
}

// updateInterest tells the poller what the stream is waiting for.
func (s *Stream) updateInterest() {
	if s.closed {
		return
	}
	var want Events
	if !s.is(sawEnd) && (s.is(closing) || s.wantsInput()) {
		want = Readable
	}
	if s.is(blocked | fileBlocked) {
		want |= Writable
	}
	if s.more != nil {
		want = s.more.shortage.allow(want)
	}
	if s.is(offLoop) {
		s.more.blocking.setInterest(want)
	} else if err := s.loop.setInterest(int(s.fd), want); err != nil {
		s.abort(err)
	}
}

// awaitBuffers stops polling one direction for a while. See shortage.
func (s *Stream) awaitBuffers(direction Events) {
	if s.closed {
		return
	}
	x := s.extras()
	if x.shortage == nil {
		x.shortage = s.loop.newShortage(s.updateInterest)
	}
	x.shortage.mute(direction)
	s.updateInterest()
}

func (s *Stream) updateActive() {
	reading := s.onData != nil && !s.is(paused|readEnded)
	timed := s.more != nil && s.more.idle != nil
	s.setActive((reading || timed) && !s.is(closing) && !s.closed)
}

func (s *Stream) site() site { return site{"stream", funcPC(s.onData)} }

// unfinished makes a shutdown wait for connections, but not for pipes that have no backlog.
func (s *Stream) unfinished() bool { return s.is(isSocket) }

// fail aborts the stream for a system call's error.
func (s *Stream) fail(op string, err error) {
	if x := s.more; x != nil && x.tls != nil && s.is(closing|sawEnd) && x.tls.onlyFarewellLeft() {
		// TLS peers commonly leave without waiting for close_notify.
		if n := s.out.Len(); s.is(closing) {
			s.release(x.closeCause)
		} else { // what the peer sent may still be waiting for OnData
			s.dequeue(n)
			s.noteSent(n)
		}
		return
	}
	err = os.NewSyscallError(op, err)
	if local := s.LocalAddr(); local != nil {
		err = &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: s.RemoteAddr(), Err: err}
	}
	s.abort(err)
}

// wouldBlock reports whether err only means "not now". See also outOfBuffers.
func wouldBlock(err error) bool {
	return err != nil && (errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOBUFS))
}

// invokeFor is invoke for a stream's callback, whose panic aborts the stream.
func invokeFor[F any](s *Stream, fn F, run func()) {
	s.loop.invoke(funcPC(fn), func() {
		defer s.abortOnPanic()
		run()
	})

}

// abortOnPanic must be deferred. It passes the panic on.
func (s *Stream) abortOnPanic() {
	v := recover()
	if v == nil {
		return
	}
	err := newPanicError(v)
	s.abort(err)
	if s.loop.opts.OnPanic != nil {
		panic(err) // so that OnPanic and OnClose get the same error
	}
	panic(v)
}
