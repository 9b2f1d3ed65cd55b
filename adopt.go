package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/evloop/evloop/internal/jsonline"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

// Adopt takes over a connection of any kind, such as one hijacked from net/http.
// The stream's input starts with a copy of buffered: the bytes that were read from
// conn and not yet used. On success conn must not be used again, not even closed, and
// its deadlines are void. On failure it is left as it was.
//
// Package net's own stream sockets are polled like any other stream's, and its datagram
// sockets are refused. Anything else, such as a *tls.Conn, is served through its own
// methods: by one goroutine that reads, and another while there is output.
//
// The stream is not throttled, as it may be a client's; a server that replies to
// requests should call [Stream.SetThrottle].
func (l *Loop) Adopt(conn net.Conn, buffered []byte) (*Stream, error) {
	l.checkOwner("Loop.Adopt")
	require(conn != nil, "Adopt", "connection")
	if l.sim != nil {
		return nil, errSimulated("Adopt")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	c, err := transport.FromConn(transport.Own(conn))
	if err != nil {
		return nil, fmt.Errorf("evloop: Adopt: %w", err)
	}
	c.FD.MarkUsed() // Close must also protect what was written to conn
	s := l.newStream(c, nil)
	s.keep(buffered)
	s.keep(c.Input)
	if t, ok := c.Other.(*transport.TLS); ok {
		t.Share(&l.streams.tls)
		s.readAhead() // no event announces the records that crypto/tls is holding
	}
	return s, nil
}

// AdoptFile takes over a pipe, a stream socket or a terminal. On success f is closed.
// The stream can read, write or both, as f could.
//
// The descriptor is made non-blocking, and so are its duplicates in other processes.
func (l *Loop) AdoptFile(f *os.File) (*Stream, error) {
	l.checkOwner("Loop.AdoptFile")
	require(f != nil, "AdoptFile", "file")
	if l.sim != nil {
		return nil, errSimulated("AdoptFile")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	c, err := transport.FromFile(f, l.checkPollable)
	if err != nil {
		return nil, &os.PathError{Op: "adopt", Path: f.Name(), Err: err}
	}
	return l.newStream(c, nil), nil
}

// Stdin opens [os.Stdin] as a stream that can be read, whether it is a terminal, a
// pipe, a socket, a file or /dev/null. Each call opens another stream, so keep the one.
//
// The descriptor's flags, which the shell shares, are never changed, and closing the
// stream leaves it open. For a terminal's raw mode, use golang.org/x/term on os.Stdin.
func (l *Loop) Stdin() (*Stream, error) { return l.openStandard(os.Stdin, transport.Readable) }

// Stdout is like [Loop.Stdin], for writing to [os.Stdout]. Flush and Close mean that the
// descriptor has the bytes, however long its reader takes, and [Loop.Close] writes what
// it will take without waiting for one. A reader that has gone gives EPIPE, not a signal.
//
// A slow disk or a stalled reader blocks the loop only once the backlog has reached
// [Options.MaxBacklog]. Write then waits, or fails with [ErrBufferFull] if Stop,
// Shutdown or the end of Run's context comes first.
func (l *Loop) Stdout() (*Stream, error) { return l.openStandard(os.Stdout, transport.Writable) }

// Stderr is [Loop.Stdout] for [os.Stderr].
func (l *Loop) Stderr() (*Stream, error) { return l.openStandard(os.Stderr, transport.Writable) }

func (l *Loop) openStandard(f *os.File, direction transport.Events) (*Stream, error) {
	l.checkOwner("Loop.Stdin, Stdout or Stderr")
	if l.sim != nil {
		return nil, errSimulated("a standard stream")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	c, err := transport.FromStandard(f, direction, l.checkPollable)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: f.Name(), Err: err}
	}
	return l.newStream(c, nil).bePatient(true), nil
}

// Detach turns the stream into an ordinary connection, for a library that blocks or
// starts goroutines. Any goroutine can use it, and [Loop.Adopt] takes it back. It has the
// method CloseWrite and, with TLS, ConnectionState.
//
// What was written leaves first, as after Close, and further writes fail. The connection
// reads first what OnData has left, also if it is called from there. Then done gets it,
// and the stream closes with nil. With a nil done, Detach is Close.
//
// A stream that is not a connection, or is being piped, gives an error and is left as it
// was. Any later failure, or the end of ctx, aborts it.
func (s *Stream) Detach(ctx context.Context, done func(net.Conn, error)) {
	l := s.loop
	if err := cmp.Or(l.checkStart(ctx, "Detach"), s.checkDetach()); err != nil {
		failRequest(l, done, err)
		return
	}
	if done == nil {
		s.closeWith(nil)
		return
	}
	d := &detachMark{stream: s, done: done}
	l.requests.begin(d, site{"Detach", funcPC(done)})
	l.watch(ctx, &d.request)
	s.beginDetach(d)
}

func (s *Stream) checkDetach() error {
	err := s.checkHandOver()
	switch {
	case err != nil:
	case s.isPipeDestination():
		err = errors.New("PipeTo is writing to the stream")
	case s.loop.sim != nil:
		return errSimulated("Detach")
	case !transport.CanDetach(s.carrier()):
		err = fmt.Errorf("the stream has no connection to give: %w", errors.ErrUnsupported)
	default:
		return nil
	}
	return fmt.Errorf("evloop: Detach: %w", err)
}

// detachMark is a Detach, and the last thing in its stream's output.
type detachMark struct {
	request
	stream *Stream
	done   func(net.Conn, error)
	conn   net.Conn
}

func (d *detachMark) reached() (waits Events, done bool) {
	if d.stream.isDelivering() {
		return 0, false
	}
	var err error
	d.conn, err = d.stream.finishDetach() // which drops the mark, unless it has to wait
	if transport.WouldBlock(err) {
		return Readable, false
	}
	return 0, false
}

func (d *detachMark) cancel(cause error) { d.stream.reset(cause) }

func (d *detachMark) drop(cause error) {
	l := d.stream.loop
	l.requests.end(&d.request)
	d.stream.later(func() {
		if d.conn != nil {
			cause = nil
		}
		l.invoke(d.site.pc, func() { d.done(d.conn, cause) })
	})
}

// A transfer is a socket on its way to the peer of an IPC. It waits in the channel's outbox
// for its turn, and for a stream's output to leave. Then it is a barrier in the channel's
// output, and then it waits for the answer.
type transfer struct {
	request
	channel *IPC
	place   queue.Node[outgoing]
	line    []byte
	unsent  []byte // of line
	resends int
	done    func(error)

	stream   *Stream // or else
	listener transport.Sharer
	file     *os.File
	fd       int

	queued  bool // in the outbox
	ready   bool // fd can be sent
	offered bool // the peer may have it
	over    bool
}

func (t *transfer) start(ctx context.Context, where, kind string, message any) {
	c, at := t.channel, site{where, funcPC(t.done)}
	l := c.loop
	err := l.checkStart(ctx, where)
	if err == nil {
		err = t.prepare(where, kind, message)
	}
	if err != nil {
		failRequest(l, withoutResult(t.done), err)
		if s := t.stream; s != nil && t.done == nil && s.Loop() == l && s.isWritable() {
			s.reset(err)
		}
		return
	}
	l.requests.begin(t, at)
	l.watch(ctx, &t.request)
	t.place.Value.transfer, t.queued = t, true
	c.post(&t.place)
	if t.stream != nil && !t.over {
		t.stream.lend(t.streamFlushed, t.finish)
	}
}

// prepare makes the line, and finds the socket.
func (t *transfer) prepare(where, kind string, message any) error {
	c := t.channel
	defer c.resetEncoded()
	encoded, err := c.encode(message)
	if err != nil {
		return err
	}
	t.line = jsonline.Command{Name: jsonline.Handle, Type: kind, Message: encoded}.Line()
	_, canPass := c.stream.carrier().(transport.Passer)
	switch {
	case c.closing || !c.stream.isWritable():
		return ErrClosed
	case !canPass:
		err = errors.ErrUnsupported
	case t.stream == nil:
		t.file, t.fd, err = openSocket(t.listener)
		t.ready = true
	case t.stream.Loop() != c.loop:
		err = errors.New("the stream is on another loop")
	default:
		t.fd, err = t.stream.socketToLend()
	}
	if err != nil {
		return fmt.Errorf("evloop: %s: %w", where, err)
	}
	return nil
}

func openSocket(ln transport.Sharer) (file *os.File, fd int, err error) {
	switch ln := ln.(type) {
	case *Listener:
		file, err = ln.File()
	case net.Listener:
		file, err = transport.ShareListener(ln)
	default:
		err = fmt.Errorf("a %T is not a listener", ln)
	}
	if err != nil {
		return nil, -1, err
	}
	return file, int(file.Fd()), nil
}

func (t *transfer) streamFlushed(unconsumed int) {
	if unconsumed > 0 {
		t.finish(fmt.Errorf("evloop: SendStream: %d bytes of input were read and not consumed, and would be lost", unconsumed))
		return
	}
	t.ready = true
	if t.channel.sending == t {
		t.offer()
	}
}

// takeTurn is called when everything before the transfer has left the outbox.
func (t *transfer) takeTurn() {
	t.queued, t.channel.sending = false, t
	if t.ready || !t.channel.stream.isWritable() {
		t.offer()
	}
}

func (t *transfer) offer() {
	pipe := t.channel.stream
	switch {
	case pipe.isWritable():
		t.unsent = t.line
		pipe.queueBarrier(t)
	case t.channel.disconnected:
		t.finish(cmp.Or(pipe.closeError(), errPeerLeft))
	}
}

func (t *transfer) reached() (waits Events, done bool) {
	pipe := t.channel.stream
	if !t.offered {
		if t.over {
			return 0, true
		}
		pipe.carrier().(transport.Passer).Pass(t.fd)
	}
	n := pipe.sendAhead(t.unsent)
	t.unsent = t.unsent[n:]
	if n > 0 {
		t.setOffered(true)
	}
	return Writable, len(t.unsent) == 0
}

// drop leaves it to channelClosed, which is to follow.
func (*transfer) drop(error) {}

func (t *transfer) setOffered(offered bool) {
	t.offered = offered
	if t.stream != nil && !t.over {
		t.stream.setShared(offered)
	}
}

func (t *transfer) answered(answer jsonline.Command) {
	if !t.offered || len(t.unsent) > 0 {
		return
	}
	t.setOffered(false)
	switch {
	case t.over:
		t.leaveChannel()
	case answer.Declined:
		t.finish(errNotTaken)
	case answer.Name == jsonline.Ack:
		t.finish(nil)
	case t.resends == jsonline.MaxResends:
		t.finish(errors.New("evloop: the peer refused the socket: it is closing, or has no room for it"))
	default:
		t.resends++
		t.offer()
	}
}

// channelClosed ends a transfer that has had no answer. A peer answers before it uses a
// socket, so one that has left never did.
func (t *transfer) channelClosed(cause error) {
	if cause == nil || isSystemError(cause) {
		t.setOffered(false)
		cause = errPeerLeft
	}
	t.finish(cause)
	t.leaveChannel()
}

func (t *transfer) cancel(cause error) { t.finish(cause) }

func (t *transfer) finish(err error) {
	if t.over {
		return
	}
	t.over = true
	l, s := t.channel.loop, t.stream
	l.requests.end(&t.request)
	switch {
	case t.done == nil:
		l.logUnclaimed(t.site, err)
	case s == nil:
		l.enqueue(step(func() { l.invoke(t.site.pc, func() { t.done(err) }) }))
	default:
		s.later(func() { s.complete(t.site.pc, func() { t.done(err) }) })
	}
	switch {
	case s == nil:
		_ = t.file.Close() // a listening socket has no error to report
	case err == nil:
		s.release(nil, false)
	case t.offered || t.done == nil:
		s.reset(err)
	default:
		s.endLoan()
	}
	if t.offered {
		t.channel.sendWaiting() // the answer is still to come, but a Close need not wait for it
	} else {
		t.leaveChannel()
	}
}

func (t *transfer) leaveChannel() {
	c := t.channel
	if t.queued {
		t.queued = false
		c.outbox.Remove(&t.place)
	}
	if c.sending == t {
		c.sending = nil
	}
	c.sendWaiting()
}
