//go:build (linux || darwin) && !portable

package transport

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// FromPipe takes ownership of fd, a non-blocking end of a pipe that is Readable or Writable.
func FromPipe(fd int, direction Events) Connection {
	return Connection{FD: NewFD(fd, Pipe), Lacks: opposite(direction)}
}

// FromChannel takes ownership of fd, an end of the channel between a parent and its child.
func FromChannel(fd int) Connection {
	t := NewRights(fd)
	return Connection{FD: t.FD, Other: t}
}

// Own returns conn, since FromConn itself duplicates a socket.
func Own(conn net.Conn) net.Conn { return conn }

func takeSocket(conn net.Conn) (Connection, error) {
	local := conn.LocalAddr()
	fd, err := duplicate(conn.(syscall.Conn))
	if err != nil {
		return Connection{}, err
	}
	c := Connection{FD: NewFD(fd, socketKind(local)), Local: local, Remote: conn.RemoteAddr()}
	_ = conn.Close() // the socket lives on in fd
	return c, nil
}

func fromPipeFile(f *os.File, probe Probe) (Connection, error) {
	fd, err := sys.Dup(f)
	if err != nil {
		return Connection{}, err
	}
	return fromPipe(fd, probe)
}

// fromPipe makes fd non-blocking, or closes it.
func fromPipe(fd int, probe Probe) (Connection, error) {
	err := probe(fd)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return Connection{}, errors.Join(err, unix.Close(fd))
	}
	return Connection{FD: NewFD(fd, Pipe), Lacks: missingDirections(fd)}, nil
}

// reopen gives a standard stream a description of its own, where it can. That can be
// non-blocking, and so needs no goroutine.
func reopen(fd int, direction Events, probe Probe) (c Connection, ok bool) {
	access := os.O_RDONLY
	if direction == Writable {
		access = os.O_WRONLY
	}
	own, ok := sys.Reopen(fd, access)
	if !ok {
		return c, false
	}
	c, err := fromPipe(own, probe)
	return c, err == nil
}

// duplicate returns a non-blocking descriptor for one of package net's sockets.
func duplicate(socket syscall.Conn) (fd int, err error) {
	if fd, err = sys.Dup(socket); err != nil {
		return -1, err
	}
	// Passing a socket's file to a child process makes every duplicate blocking.
	if err := unix.SetNonblock(fd, true); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func socketKind(local net.Addr) Kind {
	if _, ok := local.(*net.TCPAddr); ok {
		return TCP
	}
	return Unix
}
