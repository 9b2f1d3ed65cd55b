package transport

import (
	"fmt"
	"net"
	"time"
)

// A Listener is where connections come from. It is Readable while it has some.
type Listener interface {
	Endpoint
	Addr() net.Addr
	// Number returns the descriptor to poll, if there is one.
	Number() (fd int, ok bool)
	// Accept returns the next connection, or ErrAgain.
	Accept() (Connection, error)
	// Close stops listening. It is not orderly if the loop is failing or being closed.
	// If it returns false, the notifier gets Closed when it has finished.
	Close(orderly bool) (done bool)
}

// A Drainer is a Listener that takes clients from the system before Accept is called.
type Drainer interface {
	// Drain stops listening, and returns those clients. Close must still follow.
	Drain() []Connection
}

// FromConn takes over conn, from any goroutine, and clears its deadlines. On failure conn
// is left as it was.
func FromConn(conn net.Conn) (Connection, error) {
	if c, ok := conn.(adoptable); ok {
		return c.adopt()
	}
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn, *net.UDPConn, *net.IPConn:
		if err := checkSocket(conn.LocalAddr()); err != nil {
			return Connection{}, err
		}
		return takeSocket(conn)
	}
	_ = conn.SetDeadline(time.Time{}) // it may have none
	return Connection{Other: newConn(conn)}, nil
}

// fromAccepted is FromConn for a client that must not be lost. A deadline that a listener
// sets on a connection of its own making is part of what that listener does.
func fromAccepted(conn net.Conn) Connection {
	if isSocket(conn) {
		if c, err := FromConn(conn); err == nil {
			c.FD.MarkUsed()
			return c
		}
	}
	return Connection{Other: newConn(conn)}
}

// FromListener takes over socket. On failure it is left as it was.
func FromListener(socket net.Listener) (Listener, error) {
	switch socket.(type) {
	case *net.TCPListener, *net.UnixListener:
		if err := checkSocket(socket.Addr()); err != nil {
			return nil, err
		}
		return takeListener(socket)
	}
	// A wrapper may show the descriptor of what it embeds, but using that would bypass it.
	return newAcceptor(socket), nil
}

// Listen listens as package net does.
func Listen(network, address string) (Listener, error) {
	if err := CheckNetwork(network); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	return listen(network, address)
}

// CheckNetwork returns an error unless a stream can use network.
func CheckNetwork(network string) error {
	switch network {
	case "tcp", "tcp4", "tcp6", "unix":
		return nil
	}
	return fmt.Errorf("%w: a stream's is tcp, tcp4, tcp6 or unix", net.UnknownNetworkError(network))
}

// checkSocket refuses those of package net's sockets that carry messages, which a stream would cut.
func checkSocket(local net.Addr) error {
	if local == nil {
		return net.ErrClosed
	}
	return CheckNetwork(local.Network())
}
