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
