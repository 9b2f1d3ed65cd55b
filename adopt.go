package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/evloop/evloop/internal/transport"
)

// Adopt takes over a TCP or Unix connection, such as one hijacked from net/http.
// The stream's input starts with a copy of buffered: the bytes that were read from
// conn and not yet used. On success conn is closed, and on failure left as it was.
//
// The stream is not throttled, as it may be a client's; a server that replies to
// requests should call [Stream.SetThrottle].
func (l *Loop) Adopt(conn net.Conn, buffered []byte) (*Stream, error) {
	l.checkOwner("Loop.Adopt")
	require(conn != nil, "Adopt", "connection")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	c, err := transport.FromConn(conn)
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
	if !l.isOpen() {
		return nil, ErrClosed
	}
	c, err := transport.FromStandard(f, direction, l.checkPollable)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: f.Name(), Err: err}
	}
	return l.newStream(c, nil).bePatient(true), nil
}

// newPipeStream owns fd, a non-blocking end of a pipe that is Readable or Writable.
func (l *Loop) newPipeStream(fd int, direction Events) *Stream {
	lacks := transport.Events(allEvents &^ direction)
	return l.newStream(transport.Connection{FD: transport.NewFD(fd, transport.Pipe), Lacks: lacks}, nil).bePatient(false)
}

// newUnixStream owns fd, a non-blocking, connected Unix socket that may be passed descriptors.
func (l *Loop) newUnixStream(fd int) *Stream {
	t := transport.NewRights(fd)
	return l.newStream(transport.Connection{FD: t.FD, Other: t}, nil).bePatient(false)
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
