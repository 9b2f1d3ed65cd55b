package transport

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
)

// A Sharer is a listener whose socket another process can be given.
type Sharer interface {
	// File returns a duplicate that stays non-blocking when a child is started with it.
	// Any goroutine may call it. After Close the error is net.ErrClosed.
	File() (*os.File, error)
}

// A Passer is a transport that carries descriptors beside its bytes.
type Passer interface {
	// Pass makes fd go with the next Write, if that counts any bytes. It stays the caller's.
	Pass(fd int)
	// Take returns the descriptor that came last, if it has not been taken, or else nil.
	Take() Passed
}

// Passed is a descriptor from another process. One of its methods must be called, once.
type Passed interface {
	// Connection takes it as a connected stream socket, or closes it.
	Connection() (Connection, error)
	// Listener takes it as a listening stream socket, or closes it.
	Listener() (net.Listener, error)
	// Close leaves the socket as it is for any other process that has it.
	Close()
}

// ShareListener is a Sharer's File for a listener of package net. Its own File method will
// not do: starting a child with that file makes every duplicate blocking.
func ShareListener(ln net.Listener) (file *os.File, err error) {
	switch ln.(type) {
	case *net.TCPListener, *net.UnixListener:
	default: // a wrapper may show the descriptor of what it embeds, but using that would bypass it
		return nil, fmt.Errorf("a %T is not one of package net's sockets: %w", ln, errors.ErrUnsupported)
	}
	raw, err := ln.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { file, err = shareDescriptor(fd, ln.Addr()) })
	return file, errors.Join(closed, err)
}

// IsListening reports whether any process may still be listening at addr, without being
// its client. It is false where sockets cannot be shared.
func IsListening(addr net.Addr) bool {
	switch addr := addr.(type) {
	case *net.TCPAddr:
		return isBound(addr)
	case *net.UnixAddr:
		if strings.HasPrefix(addr.Name, "@") { // an abstract name is free for every other type of socket
			ln, err := net.ListenUnix(addr.Net, addr)
			return err != nil || ln.Close() != nil
		}
		_, err := os.Lstat(addr.Name)
		return err == nil && runtime.GOOS != "windows" && !isAbandoned(addr.Name)
	}
	return false
}

// isAbandoned reports whether no process has the stream socket at path. The wrong type of
// socket is used to ask, so that a process which has it sees no client.
func isAbandoned(path string) bool {
	conn, err := net.Dial("unixgram", path)
	if err == nil {
		_ = conn.Close() // nothing was written
	}
	return isRefusal(err)
}
