//go:build (darwin || (linux && (kqueuemodel || race))) && !portable

package sys

import (
	"cmp"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// These are the calls that macOS has. The model's builds use them so that they run
// on Linux too. So do race builds: package syscall tells the detector that a write
// precedes the read of its bytes, which programs written for package net rely on.
//
// They rely on O_NONBLOCK, since macOS lets a send with MSG_DONTWAIT wait for room.

// Read reads into p, which is not empty. It returns 0 and nil at the end.
func Read(fd int, _ bool, p []byte) (int, error) {
	KeepNonblocking(fd)
	return try(fault.Read, func() (int, error) { return syscall.Read(fd, p) })
}

// WriteLast is Write, since only Linux can hold the bytes back for the end.
func WriteLast(fd int, vec [][]byte) (int, error) { return Write(fd, true, vec) }

// Write writes the slices, of which none is empty, in one call.
func Write(fd int, socket bool, vec [][]byte) (int, error) {
	const most = 1 << 30 // macOS refuses a total above 2^31
	vec = shorten(vec)
	last := &vec[len(vec)-1]
	*last = (*last)[:min(len(*last), most)]
	KeepNonblocking(fd)
	n, err := try(fault.Write, func() (int, error) {
		if socket && shutLikeDarwin(fd) {
			return 0, unix.EPIPE
		}
		if len(vec) == 1 {
			return syscall.Write(fd, vec[0])
		}
		return unix.Writev(fd, vec)
	})
	switch {
	case errors.Is(err, unix.EPROTOTYPE): // macOS, in a race with the peer's close
		err = unix.ECONNRESET
	case errors.Is(err, unix.EPIPE) && socket: // macOS says this before it looks for the reason
		err = cmp.Or(PendingError(fd), err)
	}
	return n, err
}

// Accept returns a non-blocking connection and, for TCP, its peer.
func Accept(listener int, _ bool) (fd int, peer netip.AddrPort, err error) {
	if errno := fault.Errno(fault.Accept); errno != 0 {
		return -1, peer, errno
	}
	// Should another process clear the flag after all, accepting from an empty queue would block.
	waiting, err := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 0)
	if err == nil && waiting == 0 {
		return -1, peer, unix.EAGAIN
	}
	KeepNonblocking(listener)
	// Without accept4, only the lock keeps a child from inheriting the descriptor.
	syscall.ForkLock.RLock()
	fd, sa, err := unix.Accept(listener)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return -1, peer, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return -1, peer, errors.Join(err, unix.Close(fd))
	}
	return fd, addrPort(sa), nil
}

// Shutdown ends a socket's writing direction, and reports whether it could.
func Shutdown(fd int) bool { return unix.Shutdown(fd, unix.SHUT_WR) == nil }

// ClosePrivate is Close.
func ClosePrivate(fd int) { Close(fd) }
