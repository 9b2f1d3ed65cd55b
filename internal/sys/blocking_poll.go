//go:build (linux || darwin) && !portable

package sys

import (
	"errors"

	"golang.org/x/sys/unix"
)

const pollIn, pollOut = unix.POLLIN, unix.POLLOUT

// poll waits up to timeout milliseconds, if that is not negative. It may return early.
func (b *Blocking) poll(event int16, timeout int) (ready bool) {
	// On macOS poll is built on kqueue, which is silent when a named pipe's last writer leaves.
	if likeDarwin && b.fifo && b.fd < unix.FD_SETSIZE && event == unix.POLLIN {
		return b.selectDevice(event, timeout != 0)
	}
	fds := []unix.PollFd{{Fd: int32(b.fd), Events: event}, {Fd: int32(b.bell[0]), Events: unix.POLLIN}}
	_, _ = Retry(func() (int, error) { return unix.Poll(fds, timeout) }) // a failure leaves no events
	if fds[0].Revents&unix.POLLNVAL != 0 {
		return b.selectDevice(event, timeout != 0)
	}
	return fds[0].Revents != 0
}

// selectDevice is poll for what macOS can only select. If the bell's number is too high
// for select, it waits in short spells.
func (b *Blocking) selectDevice(event int16, wait bool) (ready bool) {
	if b.fd >= unix.FD_SETSIZE {
		return true
	}
	var read, write unix.FdSet
	if event == unix.POLLIN {
		read.Set(b.fd)
	} else {
		write.Set(b.fd)
	}
	limit, last := new(unix.Timeval), b.fd
	if bell := b.bell[0]; wait && bell < unix.FD_SETSIZE {
		read.Set(bell)
		limit, last = nil, max(last, bell)
	} else if wait {
		limit.Usec = 100_000
	}
	_, err := unix.Select(last+1, &read, &write, nil, limit)
	if err != nil {
		return !errors.Is(err, unix.EINTR)
	}
	return read.IsSet(b.fd) || write.IsSet(b.fd)
}

// Reopen opens the terminal or pipe behind fd again, where the system can, so that
// making it non-blocking affects nobody else. Access is O_RDONLY or O_WRONLY.
func Reopen(fd, access int) (own int, ok bool) {
	if !Allows(fd, access) {
		return -1, false
	}
	path, ok := reopenPath(fd)
	if !ok {
		return -1, false
	}
	own, err := unix.Open(path, access|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	return own, err == nil
}

// Allows reports whether fd was opened for an access, which is O_RDONLY or O_WRONLY.
func Allows(fd, access int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	had := flags & unix.O_ACCMODE
	return err == nil && (had == access || had == unix.O_RDWR)
}

// IsTerminal reports whether fd is a terminal.
func IsTerminal(fd int) bool {
	_, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
	return err == nil
}

// GoPollsFIFOs says whether Go's poller can be trusted with a named pipe.
const GoPollsFIFOs = !likeDarwin

// hasHadWriter reports whether a named pipe has input or has lost a writer.
func hasHadWriter(fd int) bool {
	query := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if !likeDarwin { // where a pipe that never had a writer looks like one that has lost it
		_, _ = unix.Poll(query, 0) // a failure leaves no events
	}
	return query[0].Revents != 0
}
