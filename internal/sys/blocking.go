//go:build unix && !solaris && !aix

package sys

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
)

// Blocking reads or writes a descriptor that has to stay blocking, in a way that can be
// interrupted: it waits in poll, and then moves no more than poll has promised. If another
// reader or writer gets there first, the call blocks after all, and only Linux can end it.
type Blocking struct {
	fd           int
	bell         [2]int // a pipe that Interrupt writes to
	disk         bool   // it never waits for another process
	fifo, device bool
	interrupted  atomic.Bool
	call         blockingCall
}

// NewBlocking works on a duplicate of fd.
func NewBlocking(fd int) (*Blocking, error) {
	var st syscall.Stat_t
	if err := syscall.Fstat(fd, &st); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	own, err := DupFD(fd)
	if err != nil {
		return nil, err
	}
	bell, err := Pipe()
	if err != nil {
		return nil, errors.Join(err, syscall.Close(own))
	}
	kind := st.Mode & syscall.S_IFMT
	return &Blocking{fd: own, bell: bell, disk: kind == syscall.S_IFREG || kind == syscall.S_IFBLK, fifo: kind == syscall.S_IFIFO, device: kind == syscall.S_IFCHR}, nil
}

// Read waits for input. It returns 0 and nil at the end, and EAGAIN once interrupted.
func (b *Blocking) Read(p []byte) (int, error) {
	if !b.await(pollIn, syscall.O_RDONLY) || b.interrupted.Load() {
		return 0, syscall.EAGAIN
	}
	return b.move(syscall.Read, p, b.bell[1])
}

// Write waits for room, and writes as much of p as it can without waiting again. Once
// interrupted it does not wait at all. If nothing fits it returns EAGAIN.
func (b *Blocking) Write(p []byte) (n int, err error) {
	if !b.await(pollOut, syscall.O_WRONLY) {
		return 0, syscall.EAGAIN
	}
	for more := true; more; more = err == nil && n < len(p) && (b.disk || b.poll(pollOut, 0)) {
		piece := p[n:]
		if !b.disk && (len(piece) > pipeBuf || b.device) {
			piece = piece[:min(len(piece), writeRoom(b.fd))]
		}
		var wrote int
		wrote, err = b.move(syscall.Write, piece, b.bell[0])
		n += wrote
	}
	return n, err
}

// await reports whether the descriptor became ready. One opened with the wrong access
// never would, so it counts as ready, for the call to fail.
func (b *Blocking) await(event int16, access int) bool {
	if b.disk || b.poll(event, 0) || !Allows(b.fd, access) {
		return true
	}
	for !b.interrupted.Load() {
		if b.poll(event, -1) {
			return true
		}
	}
	return false
}

// Interrupt ends the wait in progress, if any, and all later ones.
func (b *Blocking) Interrupt() {
	if !b.interrupted.Swap(true) {
		_, _ = syscall.Write(b.bell[1], []byte{0}) // the pipe is empty and has a reader
		b.cutCall()
	}
}

// Close must not overlap with Read or Write.
func (b *Blocking) Close() {
	for _, fd := range [...]int{b.fd, b.bell[0], b.bell[1]} {
		Close(fd)
	}
}
