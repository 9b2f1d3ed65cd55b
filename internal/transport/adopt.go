package transport

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// A Probe returns an error if the loop's poller cannot watch fd. Some devices,
// /dev/null among them, cannot be polled.
type Probe func(fd int) error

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

// FromFile takes over a pipe, a stream socket or a terminal. On failure f is left as it was.
func FromFile(f *os.File, probe Probe) (c Connection, err error) {
	info, err := f.Stat()
	switch {
	case err != nil:
	case info.Mode()&os.ModeSocket != 0:
		c, err = fromSocketFile(f)
	case info.Mode()&(os.ModeNamedPipe|os.ModeCharDevice) != 0:
		c, err = fromPipeFile(f, probe)
	default:
		err = errors.New("it is a regular file or a directory, not a stream")
	}
	if err == nil {
		_ = f.Close() // c has its own descriptor
	}
	return c, err
}

func fromSocketFile(f *os.File) (Connection, error) {
	conn, err := net.FileConn(f)
	if err != nil {
		return Connection{}, err
	}
	c, err := FromConn(conn)
	if err != nil {
		return c, errors.Join(err, conn.Close())
	}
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
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		err = probe(fd)
	}
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return Connection{}, errors.Join(err, unix.Close(fd))
	}
	c := Connection{FD: NewFD(fd, Pipe)}
	switch flags & unix.O_ACCMODE {
	case unix.O_RDONLY:
		c.Lacks = Writable
	case unix.O_WRONLY:
		c.Lacks = Readable
	}
	return c, nil
}

// FromStandard opens one direction of a standard stream, whatever it is connected to.
// Neither f nor the flags that it shares with other processes are changed.
func FromStandard(f *os.File, direction Events, probe Probe) (Connection, error) {
	access, lacks := unix.O_RDONLY, Writable
	if direction == Writable {
		access, lacks = unix.O_WRONLY, Readable
	}
	fd, err := sys.Dup(f)
	if err != nil {
		return Connection{}, err
	}
	// A description of our own can be non-blocking, and so needs no goroutine.
	if own, ok := sys.Reopen(fd, access); ok {
		if c, err := fromPipe(own, probe); err == nil {
			_ = unix.Close(fd) // f keeps it open
			return c, nil
		}
	}
	file, err := sys.NewBlocking(fd)
	if err != nil {
		return Connection{}, errors.Join(err, unix.Close(fd))
	}
	return Connection{Other: &blocking{fd: fd, file: file}, Lacks: lacks}, nil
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
