package transport

import (
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// A Probe returns an error if the loop's poller cannot watch fd. Some devices,
// /dev/null among them, cannot be polled.
type Probe func(fd int) error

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

// FromStandard opens one direction of a standard stream, whatever it is connected to.
// Neither f nor the flags that it shares with other processes are changed.
func FromStandard(f *os.File, direction Events, probe Probe) (Connection, error) {
	fd, err := sys.Dup(f)
	if err != nil {
		return Connection{}, err
	}
	if c, ok := reopen(fd, direction, probe); ok {
		sys.Close(fd) // f keeps it open
		return c, nil
	}
	return fromBlocking(fd, opposite(direction))
}

// fromBlocking takes ownership of fd, which lacks one direction.
func fromBlocking(fd int, lacks Events) (Connection, error) {
	file, err := sys.NewBlocking(fd)
	if err != nil {
		sys.Close(fd)
		return Connection{}, err
	}
	return Connection{Other: &blocking{fd: fd, file: file}, Lacks: lacks}, nil
}

func opposite(direction Events) Events { return (Readable | Writable) &^ direction }

// hungUp reports whether a read's error is a terminal's way to end.
func hungUp(fd int, err error) bool { return errors.Is(err, syscall.EIO) && sys.IsDevice(fd) }

// missingDirections returns those that fd was not opened for.
func missingDirections(fd int) (lacks Events) {
	if !sys.Allows(fd, os.O_RDONLY) {
		lacks |= Readable
	}
	if !sys.Allows(fd, os.O_WRONLY) {
		lacks |= Writable
	}
	return lacks
}
