//go:build (linux || darwin) && !portable

package sys

import (
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// Connect returns a tuned, non-blocking TCP socket that has begun to connect, and its address.
func Connect(to netip.AddrPort) (fd int, from netip.AddrPort, err error) {
	var sa unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	family := unix.AF_INET6
	if to.Addr().Is4() {
		family, sa = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	// macOS cannot set the flag at once, so the lock keeps a child from inheriting the socket.
	syscall.ForkLock.RLock()
	fd, err = try(fault.Open, func() (int, error) { return unix.Socket(family, unix.SOCK_STREAM|socketFlags, 0) })
	if err == nil && socketFlags == 0 {
		unix.CloseOnExec(fd)
		KeepNonblocking(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return -1, from, err
	}
	Tune(fd)
	if err := unix.Connect(fd, sa); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		Close(fd)
		return -1, from, err
	}
	local, _ := unix.Getsockname(fd) // it does not fail on an open socket
	return fd, addrPort(local), nil
}

// HasPeer reports whether a socket is connected.
func HasPeer(fd int) bool {
	_, err := unix.Getpeername(fd)
	return err == nil
}
