//go:build unix

package transport

import (
	"errors"
	"net"
	"os"
	"syscall"
)

func shareDescriptor(fd uintptr, addr net.Addr) (*os.File, error) {
	// Package os leaves alone the mode of a file that was non-blocking when it got it.
	if err := syscall.SetNonblock(int(fd), true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	dup, err := syscall.Dup(int(fd))
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	syscall.CloseOnExec(dup)
	return os.NewFile(uintptr(dup), addr.Network()+":"+addr.String()), nil
}

func isRefusal(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// isBound reports false only if addr is known to have no listener. With SO_REUSEADDR, the
// connections that a closed listener accepted are not in the way of a bind.
func isBound(addr *net.TCPAddr) bool {
	family, local := syscall.AF_INET6, syscall.Sockaddr(&syscall.SockaddrInet6{Port: addr.Port, Addr: addr.AddrPort().Addr().As16()})
	if ip := addr.IP.To4(); ip != nil {
		family, local = syscall.AF_INET, &syscall.SockaddrInet4{Port: addr.Port, Addr: [4]byte(ip)}
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return true
	}
	defer syscall.Close(fd) //nolint:errcheck // it was never connected
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) != nil || syscall.Bind(fd, local) != nil
}
