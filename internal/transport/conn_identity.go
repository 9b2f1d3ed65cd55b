package transport

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// addressWait is how long a wrapper gets to name its ends before it is taken to be waiting
// for its peer, as one that reads a PROXY header does.
const addressWait = 10 * time.Millisecond

// identity is who is at the ends of a Conn. Finding out can block, so unless all is known
// at once a goroutine asks, before anything is read.
type identity struct {
	local, remote net.Addr
	state         *tls.ConnectionState // nil unless it speaks TLS
	complete      bool
	inquiry       *inquiry // nil if no goroutine was needed
}

// An inquiry's channels close in this order.
type inquiry struct {
	begun, named, ended chan struct{}
	beganAt             time.Time
	err                 error // of the handshake
}

type tlsConn interface {
	Handshake() error
	ConnectionState() tls.ConnectionState
}

type unknownAddr struct{}

func (unknownAddr) Network() string { return "unknown" }
func (unknownAddr) String() string  { return "unknown" }

// Addrs returns the addresses, or stand-ins while the connection is still waiting to learn
// them. Any goroutine may call it.
func (c *Conn) Addrs() (local, remote net.Addr) {
	if q := c.identity.inquiry; q != nil {
		<-q.begun
		awaitFor(q.named, addressWait-time.Since(q.beganAt))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identity.local, c.identity.remote
}

// State returns the details of the connection's own TLS, which are empty until its
// handshake has ended.
func (c *Conn) State() (state tls.ConnectionState, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.identity.state == nil {
		return state, false
	}
	return *c.identity.state, true
}

// Identified reports whether Addrs and State are final, and any handshake has succeeded.
func (c *Conn) Identified() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identity.complete && (c.identity.inquiry == nil || c.identity.inquiry.err == nil)
}

// AwaitIdentity blocks until the connection is Identified, or returns why it will not be.
func (c *Conn) AwaitIdentity(ctx context.Context) error {
	q := c.identity.inquiry
	if q == nil {
		return nil
	}
	select {
	case <-q.ended:
		return q.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn) identify(conn net.Conn) {
	id := &c.identity
	secure, speaksTLS := conn.(tlsConn)
	if speaksTLS {
		id.state = new(tls.ConnectionState)
	}
	if t, ok := conn.(*tls.Conn); ok {
		*id.state = t.ConnectionState()
	}
	c.setAddrs(unknownAddr{}, unknownAddr{})
	if c.layers.standard && (!speaksTLS || id.state.HandshakeComplete) {
		c.setAddrs(conn.LocalAddr(), conn.RemoteAddr())
		id.complete = true
		return
	}
	q := &inquiry{begun: make(chan struct{}), named: make(chan struct{}), ended: make(chan struct{})}
	id.inquiry = q
	c.goroutines.Go(func() {
		defer close(q.ended)
		q.beganAt = time.Now()
		close(q.begun)
		c.setAddrs(conn.LocalAddr(), conn.RemoteAddr())
		close(q.named)
		var state *tls.ConnectionState
		if speaksTLS {
			q.err = secure.Handshake()
			state = new(secure.ConnectionState())
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		id.state, id.complete = state, true
	})
}

func (c *Conn) setAddrs(local, remote net.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.identity.local, c.identity.remote = local, remote
	_, hasPort := local.(*net.TCPAddr)
	_, isTCP := c.layers.socket.(*net.TCPConn)
	switch {
	case isTCP || hasPort && c.layers.socket == nil:
		c.kind = TCP
	case isMemoryPipe(c.layers.bottom) || local != nil && local.Network() == "pipe":
		c.kind = Memory
	}
}

// awaitFor waits up to d for signal to close, and reports whether it has.
func awaitFor(signal <-chan struct{}, d time.Duration) bool {
	select {
	case <-signal:
		return true
	default:
	}
	if d <= 0 {
		return false
	}
	select {
	case <-signal:
		return true
	case <-time.After(d):
		return false
	}
}

// Conn returns the Conn at the bottom of c, if there is one, whose addresses are to be asked of it.
func (c Connection) Conn() *Conn {
	t := c.Other
	if secured, ok := t.(*TLS); ok {
		t = secured.Transport
	}
	conn, _ := t.(*Conn) // nil for any other
	return conn
}
