//go:build !(linux || darwin) || portable

package transport

import (
	"context"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/evloop/evloop/internal/oserr"
)

// With no poller for descriptors, package net's own sockets are served like any other.

// Own returns a duplicate of one of package net's sockets, and closes that. So, as on the
// native back ends, its first owner may close it again. Anything else is returned as it is.
func Own(conn net.Conn) net.Conn {
	if !isSocket(conn) || checkSocket(conn.LocalAddr()) != nil || runtime.GOOS == "windows" { // where a socket has one completion port
		return conn
	}
	file, err := conn.(interface{ File() (*os.File, error) }).File()
	if err != nil {
		return conn
	}
	defer file.Close() //nolint:errcheck // a duplicate
	own, err := net.FileConn(file)
	if err != nil {
		return conn
	}
	if own.RemoteAddr() == nil { // its peer has gone, and with it the address
		_ = own.Close()
		return conn
	}
	_ = conn.Close() // the socket lives on in own
	return own
}

func takeSocket(conn net.Conn) (Connection, error) {
	if err := conn.SetDeadline(time.Time{}); err != nil { // it is closed
		return Connection{}, err
	}
	return Connection{Other: newConn(conn)}, nil
}

func takeListener(socket net.Listener) (Listener, error) {
	if err := socket.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Time{}); err != nil { // it is closed
		return nil, err
	}
	a := newAcceptor(socket)
	a.guard = guardAccept(socket)
	return a, nil
}

func listen(network, address string) (Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // its sockets do not say what they have left to send
	socket, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, oserr.Match(err)
	}
	a := newAcceptor(socket)
	if a.path != nil {
		a.path.made = true
	}
	return a, nil
}
