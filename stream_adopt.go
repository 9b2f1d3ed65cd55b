package evloop

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Adopt takes over a TCP or Unix connection, such as one hijacked from net/http.
// The stream's input starts with a copy of buffered: the bytes that were read from
// conn and not yet used. On success conn is closed, and on failure left as it was.
//
// The stream is not throttled, as it may be a client's; a server that replies to
// requests should call [Stream.SetThrottle].
func (l *Loop) Adopt(conn net.Conn, buffered []byte) (*Stream, error) {
	require(conn != nil, "Adopt", "connection")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	c, err := detachConn(conn)
	if err != nil {
		return nil, fmt.Errorf("evloop: Adopt: %w", err)
	}
	s := l.attach(c)
	s.state |= hasWritten // Close must also protect what was written to conn
	s.in = l.streams.blocks.Append(nil, buffered)
	return s, nil
}

// AdoptFile takes over a pipe, a stream socket or a terminal. On success f is closed.
// The stream can read, write or both, as f could.
//
// The descriptor is made non-blocking, and so are its duplicates in other processes.
func (l *Loop) AdoptFile(f *os.File) (*Stream, error) {
	require(f != nil, "AdoptFile", "file")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	s, err := l.adoptFile(f)
	if err != nil {
		return nil, &os.PathError{Op: "adopt", Path: f.Name(), Err: err}
	}
	return s, nil
}

func (l *Loop) adoptFile(f *os.File) (*Stream, error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.Mode()&os.ModeSocket != 0:
		conn, err := net.FileConn(f)
		if err != nil {
			return nil, err
		}
		c, err := detachConn(conn)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		_ = f.Close() // the stream has its own descriptor
		return l.attach(c), nil
	case info.Mode()&(os.ModeNamedPipe|os.ModeCharDevice) == 0:
		return nil, errors.New("it is a regular file or a directory, not a stream")
	}
	fd, err := sys.Dup(f)
	if err != nil {
		return nil, err
	}
	state, err := l.preparePipe(fd)
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	_ = f.Close() // the stream has its own descriptor
	return l.newStream(fd, state), nil
}

// preparePipe makes fd non-blocking, and returns the directions that it lacks as ended.
func (l *Loop) preparePipe(fd int) (streamState, error) {
	// Some devices, /dev/null among them, cannot be polled.
	if err := l.poller.set(fd, 0, Readable); err != nil {
		return 0, err
	}
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err = errors.Join(err, l.poller.set(fd, Readable, 0)); err != nil {
		return 0, err
	}
	var state streamState
	switch flags & unix.O_ACCMODE {
	case unix.O_RDONLY:
		state = writeShut | writeEnded
	case unix.O_WRONLY:
		state = sawEnd | readEnded
	}
	return state, unix.SetNonblock(fd, true)
}

// connection is a connected socket on its way from package net to a loop.
type connection struct {
	fd            int
	local, remote net.Addr
	tls           *tlsLayer
}

// detachConn takes the descriptor out of conn, from any goroutine.
func detachConn(conn net.Conn) (connection, error) {
	c := connection{local: conn.LocalAddr(), remote: conn.RemoteAddr()}
	fd, err := detach(conn, c.local)
	if err == nil {
		c.fd = fd
		_ = conn.Close() // the socket lives on in fd
	}
	return c, err
}

// detach duplicates the descriptor of a connection or listener whose address is local.
func detach(socket io.Closer, local net.Addr) (fd int, err error) {
	raw, ok := socket.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("a %T has no descriptor to take over", socket)
	}
	if err := checkStreamNetwork(local.Network()); err != nil {
		return -1, err
	}
	return dupNonblocking(raw)
}

func dupNonblocking(socket syscall.Conn) (fd int, err error) {
	if fd, err = sys.Dup(socket); err != nil {
		return -1, err
	}
	// Passing a socket's file to a child process makes every duplicate blocking.
	if err := unix.SetNonblock(fd, true); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func checkStreamNetwork(network string) error {
	switch network {
	case "tcp", "tcp4", "tcp6", "unix":
		return nil
	}
	return fmt.Errorf("%w: a stream's is tcp, tcp4, tcp6 or unix", net.UnknownNetworkError(network))
}

func socketState(local net.Addr) streamState {
	if _, ok := local.(*net.TCPAddr); ok {
		return isSocket | isTCP
	}
	return isSocket
}

// attach makes c a stream.
func (l *Loop) attach(c connection) *Stream {
	s := l.newStream(c.fd, socketState(c.local))
	s.more = &streamExtras{local: c.local, remote: c.remote, tls: c.tls}
	if c.tls != nil {
		c.tls.attach(s)
	}
	return s
}

// discard closes a connection that no stream will take.
func (c connection) discard() { _ = unix.Close(c.fd) }
