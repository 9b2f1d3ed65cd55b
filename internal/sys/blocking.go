//go:build (linux || darwin) && !portable

package sys

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Blocking reads or writes a descriptor that has to stay blocking, in a way that can be
// interrupted: it waits in poll, and then moves no more than is sure not to block.
type Blocking struct {
	fd          int
	bell        [2]int // a pipe that Interrupt writes to
	disk        bool   // it never waits for another process
	selects     bool   // poll would miss the end of its input
	interrupted atomic.Bool
}

// NewBlocking works on a duplicate of fd.
func NewBlocking(fd int) (*Blocking, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	own, err := DupFD(fd)
	if err != nil {
		return nil, err
	}
	bell, err := Pipe()
	if err != nil {
		return nil, errors.Join(err, unix.Close(own))
	}
	kind := st.Mode & unix.S_IFMT
	b := &Blocking{fd: own, bell: bell, disk: kind == unix.S_IFREG || kind == unix.S_IFBLK}
	// On macOS poll is built on kqueue, which is silent when a named pipe's last writer leaves.
	b.selects = likeDarwin && kind == unix.S_IFIFO && own < unix.FD_SETSIZE
	return b, nil
}

// Read waits for input. It returns 0 and nil at the end, and EAGAIN once interrupted.
func (b *Blocking) Read(p []byte) (int, error) {
	if !b.await(unix.POLLIN, unix.O_WRONLY) || b.interrupted.Load() {
		return 0, unix.EAGAIN
	}
	return Retry(func() (int, error) { return syscall.Read(b.fd, p) })
}

// Write waits for room, and writes as much of p as it can without waiting again. Once
// interrupted it does not wait at all. If nothing fits it returns EAGAIN.
func (b *Blocking) Write(p []byte) (n int, err error) {
	if !b.await(unix.POLLOUT, unix.O_RDONLY) {
		return 0, unix.EAGAIN
	}
	for more := true; more; more = err == nil && n < len(p) && b.poll(unix.POLLOUT, 0) {
		piece := p[n:]
		if !b.disk && len(piece) > pipeBuf {
			piece = piece[:min(len(piece), writeRoom(b.fd))]
		}
		var wrote int
		wrote, err = Retry(func() (int, error) { return syscall.Write(b.fd, piece) })
		n += wrote
	}
	return n, err
}

// await reports whether the descriptor became ready. One opened with the wrong access
// never would, so it counts as ready, for the call to fail.
func (b *Blocking) await(event int16, wrongAccess int) bool {
	if b.poll(event, 0) {
		return true
	}
	if flags, err := unix.FcntlInt(uintptr(b.fd), unix.F_GETFL, 0); err != nil || flags&unix.O_ACCMODE == wrongAccess {
		return true
	}
	for !b.interrupted.Load() {
		if b.poll(event, -1) {
			return true
		}
	}
	return false
}

// poll waits up to timeout milliseconds, if that is not negative. It may return early.
func (b *Blocking) poll(event int16, timeout int) (ready bool) {
	if b.disk {
		return true
	}
	if b.selects && event == unix.POLLIN {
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

// Interrupt ends the wait in progress, if any, and all later ones.
func (b *Blocking) Interrupt() {
	if !b.interrupted.Swap(true) {
		_, _ = syscall.Write(b.bell[1], []byte{0}) // the pipe is empty and has a reader
	}
}

// Close must not overlap with Read or Write.
func (b *Blocking) Close() {
	for _, fd := range [...]int{b.fd, b.bell[0], b.bell[1]} {
		_ = unix.Close(fd) // not the last close of anything that has data
	}
}

// Reopen opens the terminal or pipe behind fd again, where the system can, so that
// making it non-blocking affects nobody else. Access is O_RDONLY or O_WRONLY.
func Reopen(fd, access int) (own int, ok bool) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if had := flags & unix.O_ACCMODE; err != nil || had != access && had != unix.O_RDWR {
		return -1, false
	}
	path, ok := reopenPath(fd)
	if !ok {
		return -1, false
	}
	own, err = unix.Open(path, access|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	return own, err == nil
}
