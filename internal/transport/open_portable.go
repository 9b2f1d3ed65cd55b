//go:build !(linux || darwin) || portable

package transport

import (
	"context"
	"net"
	"time"

	"github.com/evloop/evloop/internal/oserr"
)

// With no poller for descriptors, package net's own sockets are served like any other.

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
	return newAcceptor(socket), nil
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
