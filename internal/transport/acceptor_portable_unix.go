//go:build unix && (!(linux || darwin) || portable)

package transport

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// sharedSocket accepts from a socket that other processes may have. Any of them can make
// it blocking, and package net's Accept would then wait in the kernel, where Close cannot
// reach it, and take a client that is a successor's. So the mode is set before each try.
type sharedSocket struct {
	file   *os.File // a duplicate
	raw    syscall.RawConn
	client *os.File // accepted, and waiting for a descriptor to be free
}

// guardAccept returns a safer way to accept from socket, or nil.
func guardAccept(socket net.Listener) acceptGuard {
	file, err := ShareListener(socket)
	if err != nil {
		return nil
	}
	raw, _ := file.SyscallConn() // it fails only for a nil file
	return &sharedSocket{file: file, raw: raw}
}

func (s *sharedSocket) Accept() (net.Conn, error) {
	var err error
	if s.client == nil {
		closed := s.raw.Read(func(fd uintptr) bool {
			s.client, err = acceptNow(int(fd))
			return !errors.Is(err, syscall.EAGAIN)
		})
		if closed != nil {
			return nil, errors.Join(net.ErrClosed, closed)
		}
	}
	if err != nil {
		return nil, os.NewSyscallError("accept", err)
	}
	conn, err := net.FileConn(s.client)
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		s.Release()
	}
	return conn, err
}

func (s *sharedSocket) Interrupt() { _ = s.file.Close() }

func (s *sharedSocket) Release() {
	if s.client != nil {
		_ = s.client.Close() // nothing was written
		s.client = nil
	}
}

func acceptNow(socket int) (*os.File, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for {
		_ = syscall.SetNonblock(socket, true) // the call that follows reports a bad descriptor
		fd, _, err := syscall.Accept(socket)
		if err == nil {
			syscall.CloseOnExec(fd)
			return os.NewFile(uintptr(fd), "client"), nil
		}
		if !errors.Is(err, syscall.EINTR) && !errors.Is(err, syscall.ECONNABORTED) {
			return nil, err
		}
	}
}
