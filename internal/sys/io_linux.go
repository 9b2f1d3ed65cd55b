//go:build !kqueuemodel && !race && !portable

package sys

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// A call whose own flags keep it from waiting, whatever becomes of O_NONBLOCK, is made raw:
// without telling the scheduler, and through package syscall, which is two frames nearer
// the kernel. On sockets, recvfrom and sendto also skip the kernel's file layer.

const sendFlags = unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT

// Read reads into p, which is not empty. It returns 0 and nil at the end.
func Read(fd int, socket bool, p []byte) (int, error) {
	if socket {
		return raw(unix.SYS_RECVFROM, fd, unsafe.Pointer(&p[0]), len(p), unix.MSG_DONTWAIT)
	}
	iov := unix.Iovec{Base: &p[0]}
	iov.SetLen(len(p))
	return fileIO(unix.SYS_PREADV2, unix.SYS_READV, fd, &iov, 1)
}

// WriteLast writes one slice to a TCP socket, which holds it until it is shut or closed.
func WriteLast(fd int, vec [][]byte) (int, error) {
	p := shorten(vec)[0]
	return raw(unix.SYS_SENDTO, fd, unsafe.Pointer(&p[0]), len(p), sendFlags|unix.MSG_MORE)
}

// Write writes the slices, of which none is empty, in one call.
func Write(fd int, socket bool, vec [][]byte) (int, error) {
	vec = shorten(vec)
	if p := vec[0]; len(vec) == 1 && socket {
		return raw(unix.SYS_SENDTO, fd, unsafe.Pointer(&p[0]), len(p), sendFlags)
	}
	var iov [MaxVec]unix.Iovec
	for i, p := range vec {
		iov[i].Base = &p[0]
		iov[i].SetLen(len(p))
	}
	if !socket {
		return fileIO(unix.SYS_PWRITEV2, unix.SYS_WRITEV, fd, &iov[0], len(vec))
	}
	msg := unix.Msghdr{Iov: &iov[0]}
	msg.SetIovlen(len(vec))
	return raw(unix.SYS_SENDMSG, fd, unsafe.Pointer(&msg), sendFlags, 0)
}

func raw(trap uintptr, fd int, p unsafe.Pointer, a, b int) (int, error) {
	for {
		n, errno := uintptr(0), injected(trap)
		if errno == 0 {
			n, _, errno = syscall.RawSyscall6(trap, uintptr(fd), uintptr(p), uintptr(a), uintptr(b), 0, 0)
		}
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// fileIO reads or writes what is not a socket. The flagged call leaves O_NONBLOCK as other
// processes want it, but terminals, named pipes, old kernels and sandboxes refuse it.
func fileIO(flagged, plain uintptr, fd int, iov *unix.Iovec, count int) (int, error) {
	const atPosition = ^uintptr(0)
	return Retry(func() (int, error) {
		n, errno := uintptr(0), injected(plain)
		if errno == 0 {
			n, _, errno = syscall.RawSyscall6(flagged, uintptr(fd), uintptr(unsafe.Pointer(iov)), uintptr(count), atPosition, atPosition, unix.RWF_NOWAIT)
		}
		if errno == unix.EOPNOTSUPP || Refused(errno) {
			KeepNonblocking(fd)
			n, _, errno = syscall.Syscall(plain, uintptr(fd), uintptr(unsafe.Pointer(iov)), uintptr(count))
		}
		if errno != 0 {
			return 0, errno
		}
		return int(n), nil
	})
}

// injected returns what the call must fail with instead of being made, or 0.
func injected(trap uintptr) unix.Errno {
	if !fault.Enabled {
		return 0
	}
	switch trap {
	case unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		return fault.Errno(fault.Read)
	case unix.SYS_RECVMMSG:
		return fault.Errno(fault.Receive)
	case unix.SYS_SENDMMSG:
		return fault.Errno(fault.Send)
	}
	return fault.Errno(fault.Write)
}

// Accept returns a non-blocking connection and, for TCP, its peer. A listener is private
// if no other process can have it, and so none can make it blocking.
func Accept(listener int, private bool) (fd int, peer netip.AddrPort, err error) {
	if errno := fault.Errno(fault.Accept); errno != 0 {
		return -1, peer, errno
	}
	// Asking first costs less than an accept that fails, which makes a socket and discards it.
	if !readable(listener) {
		return -1, peer, unix.EAGAIN
	}
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	var sa unix.RawSockaddrAny
	var n uintptr
	var errno unix.Errno
	size := uint32(unix.SizeofSockaddrAny)
	if private {
		n, _, errno = syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	} else {
		KeepNonblocking(listener)
		n, _, errno = syscall.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	}
	if errno != 0 {
		return -1, peer, errno
	}
	return int(n), (*rawAddr)(unsafe.Pointer(&sa)).addrPort(), nil
}

// readable is false only if fd is sure to have nothing.
func readable(fd int) bool {
	var now unix.Timespec
	query := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&query)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}

// The first ordinary system call after a sleep wakes the runtime's monitor thread, which
// costs a short connection a tenth of its CPU. So the calls that end one are raw too.

// Shutdown ends a socket's writing direction, and reports whether it could.
func Shutdown(fd int) bool {
	_, _, errno := syscall.RawSyscall6(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0, 0, 0, 0)
	return errno == 0
}

// ClosePrivate closes a socket that nobody can have told to linger.
func ClosePrivate(fd int) { _, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, uintptr(fd), 0, 0, 0, 0, 0) }

// rawAddr has room for an IP address of either family, as the kernel lays it out.
type rawAddr unix.RawSockaddrInet6

func (a *rawAddr) inet4() *unix.RawSockaddrInet4 { return (*unix.RawSockaddrInet4)(unsafe.Pointer(a)) }

// addrPort returns the zero address for any other family.
func (a *rawAddr) addrPort() netip.AddrPort {
	switch a.Family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4(a.inet4().Addr), networkOrder(a.Port))
	case unix.AF_INET6:
		return netip.AddrPortFrom(addr6(a.Addr, a.Scope_id), networkOrder(a.Port))
	}
	return netip.AddrPort{}
}

// networkOrder converts a port to or from the kernel's byte order.
func networkOrder(port uint16) uint16 {
	var b [2]byte
	binary.NativeEndian.PutUint16(b[:], port)
	return binary.BigEndian.Uint16(b[:])
}
