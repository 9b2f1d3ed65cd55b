package evloop

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/linger"
	"github.com/evloop/evloop/internal/outq"
	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/transport"
)

// Stream is a TCP, TLS or Unix connection, a pipe, or a standard stream. It is
// active, and keeps the loop alive, while it is reading or has an idle timeout.
// Output that is still to be delivered keeps the loop alive in any case.
//
// An idle stream holds no buffer and no goroutine, unless goroutines serve it, as they
// do a wrapper (see [Loop.Adopt]) and every stream of the portable back end.
type Stream struct {
	handle
	transport transport.Transport
	fd        transport.FD // at the bottom of the transport, if it has a descriptor to poll

	// Only stream_read.go and stream_input.go write these, and stream_conn.go while it has the input.
	reading      readState
	paused       bool
	throttled    bool // no input while the backlog is above high water
	delivering   bool // OnData is running
	redelivering bool // a delivery of kept input is in the pending queue

	// Only stream_write.go writes these.
	writing writeState
	flow    flowState

	// Only stream_close.go writes this.
	life lifeState

	onData func([]byte) int
	onEnd  func([]byte)
	in     *buffer.Block    // received, and not yet consumed
	out    outq.Queue[mark] // written, and not yet with the kernel

	origin *origin       // nil for a pipe
	more   *streamExtras // see extras
}

// An origin is where a connection came from. Accepted TCP streams share theirs.
type origin struct {
	listener      *Listener       // nil unless it was accepted
	host          string          // as it was dialled
	local, remote net.Addr        // remote is nil if the descriptor has it
	conn          *transport.Conn // if not nil, it has the addresses
}

func newOrigin(c transport.Connection, ln *Listener) *origin {
	return &origin{listener: ln, local: c.Local, remote: c.Remote, conn: c.Conn()}
}

func (o *origin) addrs() (local, remote net.Addr) {
	switch {
	case o == nil:
		return nil, nil
	case o.conn != nil:
		return o.conn.Addrs()
	}
	return o.local, o.remote
}

// streamExtras is the state that a plain stream with a prompt peer never needs.
type streamExtras struct {
	observers []streamObserver
	source    *pipe     // the pipe that reads this stream
	sink      *pipe     // the pipe that writes it
	conn      *taskConn // while it has the input
	timeouts  *timeouts
	backlog   *backlog
	linger    *lingering
	shortage  *shortage
	loan      *loan
	retry     *Timer // see offerLater
	lateEnd   *lateEnd

	readErr    error         // takes the place of the end of input
	closeCause error         // what OnClose gets, unless something else goes wrong
	leftover   []byte        // the input of a stream that closed unread
	givenBack  *buffer.Block // by Unread while OnData is running, to go in front of what that leaves
	maxBacklog int           // 0 for the loop's

	markWaits      Events // what the mark at the front of the queue is waiting for
	staleOffers    uint8  // of the same input in a row, with none consumed
	unread         bool   // OnData only stands in for the application's
	closesWhenIdle bool   // the peer has ended, and there is no OnEnd to decide
	lost           bool   // output that had been accepted was not delivered
	refused        bool   // a Write was not accepted
	patient        bool   // its reader may be a pager or busy, so closing has no timeout
	waitsAtLimit   bool   // it is never aborted for its backlog
}

// A streamObserver follows a stream without taking the application's callbacks.
type streamObserver interface {
	// streamChanged runs no callback.
	streamChanged(s *Stream, event streamEvent)
}

type streamEvent uint8

const (
	streamDrained streamEvent = iota // the backlog fell below high water
	streamClosing                    // Close has begun, or the stream was aborted
	streamClosed                     // the close callback has just run
	streamEndHeld                    // the input has ended, and is kept for a reader that has not come
)

// streamShared is what all the streams of a loop share.
type streamShared struct {
	buffered  int          // the sum of Buffered
	published atomic.Int64 // that for Stats, less what the running tick has only gathered
	kept      int          // the sum of the input that waits for OnData
	blocks    buffer.Pool
	read      []byte    // lent to each stream in turn
	spare     []byte    // for reads that no callback sees, since one may have the other
	flushes   sync.Pool // of *flushMark
	vec       [sys.MaxVec][]byte
	tls       transport.TLSBuffers
	relay     transport.Relay
	faults    logLimiter
	firstWait time.Time // see closingFor
	closes    linger.Crowd
	ports     *portSet // nil unless the loop is in a group
}

// newStream takes ownership of c. A nil from is made from c's addresses.
func (l *Loop) newStream(c transport.Connection, from *origin) *Stream {
	if from == nil && (c.Local != nil || c.Conn() != nil) {
		from = newOrigin(c, nil)
	}
	s := &Stream{handle: handle{loop: l}, transport: c.Other, fd: c.FD, origin: from}
	if c.Other == nil {
		s.transport = &s.fd
	} else {
		c.Other.Start(l.newNotifier(s))
	}
	if fd, ok := s.fd.Number(); ok {
		l.claim(fd, s)
	} else {
		l.registry.add(s)
	}
	if c.Lacks&transport.Readable != 0 {
		s.openWriteOnly()
	}
	if c.Lacks&transport.Writable != 0 {
		s.openReadOnly()
	}
	return s
}

// Loop returns the loop that the stream is on. Any goroutine may call it.
func (s *Stream) Loop() *Loop { return s.loop }

// LocalAddr returns this end's address, also after closing. It is nil for a pipe.
func (s *Stream) LocalAddr() net.Addr {
	local, _ := s.origin.addrs()
	return local
}

// RemoteAddr returns the peer's address, also after closing. It is nil for a pipe.
func (s *Stream) RemoteAddr() net.Addr {
	if peer := s.fd.Peer(); peer.IsValid() {
		return net.TCPAddrFromAddrPort(peer)
	}
	_, remote := s.origin.addrs()
	return remote
}

// Control calls fn with the stream's descriptor, to get or set socket options, and
// returns its error. The descriptor stays the stream's: fn must not keep or close it.
func (s *Stream) Control(fn func(fd int) error) error {
	s.loop.checkOwner("Stream.Control")
	require(fn != nil, "Control", "callback")
	if s.closed {
		return ErrClosed
	}
	return s.transport.Control(fn)
}

func (s *Stream) extras() *streamExtras {
	if s.more == nil {
		s.more = new(streamExtras)
	}
	return s.more
}

func (s *Stream) observe(o streamObserver) {
	x := s.extras()
	x.observers = append(x.observers, o)
}

// observerOf returns s's observer of type T, if it has one.
func observerOf[T streamObserver](s *Stream) (found T, ok bool) {
	for _, o := range s.extras().observers {
		if found, ok = o.(T); ok {
			break
		}
	}
	return found, ok
}

func (s *Stream) tellObservers(event streamEvent) {
	if s.more != nil {
		for _, o := range s.more.observers {
			o.streamChanged(s, event)
		}
	}
}

// serverName returns the name that the peer's certificate must have, by default.
func (s *Stream) serverName() string {
	if s.origin != nil && s.origin.host != "" {
		return s.origin.host
	}
	if remote, ok := s.RemoteAddr().(*net.TCPAddr); ok {
		return remote.IP.String()
	}
	return ""
}

// carrier returns the transport as it is now.
func (s *Stream) carrier() transport.Transport { return s.transport }

// connectError returns the outcome of transport.Connect.
func (s *Stream) connectError() error { return s.fd.Connected() }

// isBare reports whether the transport is the descriptor itself.
func (s *Stream) isBare() bool {
	_, ok := s.transport.(*transport.FD)
	return ok
}

// isServed reports whether goroutines move the stream's bytes.
func (s *Stream) isServed() bool { return s.origin != nil && s.origin.conn != nil }

// hasOnlyUncounted reports whether a goroutine has written the whole backlog already.
func (s *Stream) hasOnlyUncounted() bool {
	return s.isServed() && s.origin.conn.Uncounted() >= s.out.Len()
}

// isBareSocket reports whether the kernel can be left to move the stream's bytes.
func (s *Stream) isBareSocket() bool { return s.isBare() && s.fd.Kind() != transport.Pipe }

func (s *Stream) ready(events Events) {
	if events&Writable != 0 || s.flow == flowHeld && events&s.more.markWaits != 0 {
		s.resumeOutput()
	}
	if events&Readable != 0 && !s.closed {
		s.receive()
	}
}

// expectInput is for a new stream whose peer is likely to have spoken first.
func (s *Stream) expectInput() {
	if fd, ok := s.fd.Number(); ok && s.isBare() {
		s.loop.tryBeforePolling(fd, s)
	}
}

// updateInterest tells the transport, and the poller, what the stream is waiting for.
func (s *Stream) updateInterest() {
	if s.closed {
		return
	}
	var want Events
	if s.reading == readOpen && (s.discardsAsItArrives() || s.wantsInput()) {
		want = Readable
	}
	switch s.flow {
	case flowBlocked:
		want |= Writable
	case flowHeld:
		want |= s.more.markWaits
	}
	if s.loop.clock.isVirtual && s.isServed() {
		s.loop.expectLateNews()
	}
	want = Events(s.transport.Want(transport.Events(s.allowed(want))))
	if fd, ok := s.fd.Number(); ok {
		if err := s.loop.setInterest(fd, s.allowed(want)); err != nil {
			s.abort(err)
		}
	}
}

// allowed returns the part of want that no shortage has muted.
func (s *Stream) allowed(want Events) Events {
	if s.more == nil {
		return want
	}
	return s.more.shortage.allow(want)
}

// postpone deals with an error that only means "not now". See shortage.
func (s *Stream) postpone(direction Events, err error) {
	if transport.OutOfBuffers(err) {
		s.mute(direction)
	}
}

// mute stops polling one direction for a while, since it looks ready and is not.
func (s *Stream) mute(direction Events) {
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
	reading := s.onData != nil && !s.paused && s.reading != readEnded && !s.isEndParked()
	s.setActive((reading || s.hasIdleTimeout()) && s.life == lifeOpen)
}

func (s *Stream) site() site { return site{"stream", funcPC(s.onData)} }

// unfinished makes a shutdown wait for connections, but not for pipes that have no backlog.
func (s *Stream) unfinished() bool { return s.transport.Kind() != transport.Pipe }

// describe names a transport's error as package net does.
func (s *Stream) describe(op string, err error) error {
	if errors.Is(err, transport.ErrFlooded) {
		return fmt.Errorf("%w: %w", ErrBufferFull, err)
	}
	if late, ok := errors.AsType[transport.LateReset](err); ok {
		err = late.Unwrap()
	}
	if _, bare := err.(syscall.Errno); !bare { //nolint:errorlint // one that is wrapped has its name
		return err
	}
	err = os.NewSyscallError(op, err)
	if local := s.LocalAddr(); local != nil {
		return &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: s.RemoteAddr(), Err: err}
	}
	return err
}

// closeError returns what OnClose gets, as far as that is known.
func (s *Stream) closeError() error {
	if s.more == nil {
		return nil
	}
	return s.more.closeCause
}

// closedError returns why a stream that is closing can do no more.
func (s *Stream) closedError() error { return cmp.Or(s.closeError(), ErrClosed) }

// invoke is Loop.invoke for a stream's callback, whose panic aborts the stream.
func (s *Stream) invoke(pc uintptr, run func()) {
	s.loop.invoke(pc, func() {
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

// A loan holds a stream still, as for Detach, while its socket is offered to another
// process. It is the last thing in the output.
type loan struct {
	stream  *Stream
	reading readState // to go back to
	flushed func(unconsumed int)
	lost    func(error)
	waiting bool // for the borrower, and no longer for the output
	shared  bool // the other process may have the socket, and a reset would be its too
}

// socketToLend returns the descriptor for lend, or why there is none.
func (s *Stream) socketToLend() (fd int, err error) {
	err = s.checkHandOver()
	fd, polled := s.fd.Number()
	switch {
	case err != nil:
	case s.isPipeDestination():
		err = errors.New("PipeTo is writing to the stream")
	case !polled || !s.isBareSocket():
		err = fmt.Errorf("the stream is not a plain TCP or Unix connection: %w", errors.ErrUnsupported)
	}
	return fd, err
}

// lend calls flushed, from the pending queue, once the kernel has the output. It calls lost
// if the stream closes before endLoan.
func (s *Stream) lend(flushed func(unconsumed int), lost func(error)) {
	s.extras().loan = &loan{stream: s, reading: s.reading, flushed: flushed, lost: lost}
	s.beginDetach(s.more.loan)
}

func (s *Stream) setShared(shared bool) {
	if s.more != nil && s.more.loan != nil {
		s.more.loan.shared = shared
	}
}

func (s *Stream) isShared() bool { return s.more != nil && s.more.loan != nil && s.more.loan.shared }

// endLoan makes the stream what it was before lend, if that was called.
func (s *Stream) endLoan() {
	if s.closed || s.extras().loan == nil {
		return
	}
	reading := s.more.loan.reading
	s.more.loan = nil
	s.endDetach(reading)
}

func (n *loan) reached() (waits Events, done bool) {
	s := n.stream
	if s.more.loan == n && !n.waiting {
		n.waiting = true
		s.loop.enqueue(n)
	}
	return 0, s.more.loan != n
}

func (n *loan) run(*Loop) {
	if s := n.stream; s.more.loan == n && !s.closed {
		if err := s.resetIfReadFailed(); err != nil {
			return
		}
		s.stopLingering() // the wait is no longer for the stream's peer
		n.flushed(len(s.in.Bytes()))
	}
}

func (n *loan) drop(cause error) {
	if n.stream.more.loan == n {
		n.lost(cause)
	}
}
