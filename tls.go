package evloop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// ListenTLS is [Loop.Listen] for TLS: onAccept gets each stream after its handshake.
// Handshakes run off the loop, and so do config's callbacks. They are bounded by
// [Options.MaxHandshakes] and [Options.HandshakeTimeout], and failures are logged.
func (l *Loop) ListenTLS(network, address string, config *tls.Config, onAccept func(*Stream)) (*Listener, error) {
	require(onAccept != nil, "ListenTLS", "callback")
	return withTLS(config, func() (*Listener, error) { return l.Listen(network, address, onAccept) })
}

// ServeTLS is [Loop.ListenTLS] for a listener that exists already, as in [Loop.Serve].
func (l *Loop) ServeTLS(socket net.Listener, config *tls.Config, onAccept func(*Stream)) (*Listener, error) {
	require(onAccept != nil, "ServeTLS", "callback")
	return withTLS(config, func() (*Listener, error) { return l.Serve(socket, onAccept) })
}

func withTLS(config *tls.Config, listen func() (*Listener, error)) (*Listener, error) {
	if config == nil || len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetConfigForClient == nil {
		return nil, errors.New("evloop: the TLS configuration has no certificate")
	}
	ln, err := listen()
	if err == nil {
		ln.tls = &tlsAcceptor{config: config}
		ln.tls.ctx, ln.tls.cancel = context.WithCancel(context.Background())
	}
	return ln, err
}

// DialTLS is [Loop.Dial] for TLS: done gets the stream after the handshake. A nil
// config means the defaults, and the server's name defaults to address's host.
func (l *Loop) DialTLS(ctx context.Context, network, address string, config *tls.Config, done func(*Stream, error)) {
	config = cmp.Or(config, new(tls.Config))
	if host, _, err := net.SplitHostPort(address); err == nil && config.ServerName == "" {
		config = config.Clone()
		config.ServerName = host
	}
	timeout := l.opts.HandshakeTimeout
	l.dial(ctx, "DialTLS", network, address, done, func(ctx context.Context, conn net.Conn) (connection, error) {
		layer, err := handshake(ctx, conn, tls.Client, config, timeout)
		if err != nil {
			return connection{}, err
		}
		c, err := detachConn(conn)
		c.tls = layer
		return c, err
	})
}

// ConnectionState returns the details of a TLS stream's handshake, also after
// closing. For any other stream ok is false.
func (s *Stream) ConnectionState() (state tls.ConnectionState, ok bool) {
	if !s.is(isTLS) {
		return state, false
	}
	return s.more.tls.conn.ConnectionState(), true
}

// tlsAcceptor is a listener's handshakes.
type tlsAcceptor struct {
	config     *tls.Config
	ctx        context.Context
	cancel     context.CancelFunc
	handshakes int
	faults     complaints
	waiting    *accepted // for a second descriptor, while the listener backs off
}

// handshake takes an accepted socket through its handshake and on to onAccept.
func (a *tlsAcceptor) handshake(ln *Listener, client accepted) {
	// The runtime's poller lets go of a descriptor only by closing it, so it gets a
	// duplicate. That is made first, while the client can still be left to wait.
	dup, err := sys.DupFD(client.fd)
	if err != nil {
		a.waiting = new(client)
		ln.backOff(err)
		return
	}
	l, c := ln.loop, ln.describe(client)
	conn := &fileConn{os.NewFile(uintptr(dup), "socket"), c.local, c.remote}
	a.handshakes++
	work := func(ctx context.Context) (*tlsLayer, error) {
		return handshake(ctx, conn, tls.Server, a.config, l.opts.HandshakeTimeout)
	}
	startJob(a.ctx, l, noLane, site{"TLS handshake", funcPC(ln.onAccept)}, work, func(layer *tlsLayer, err error) {
		a.handshakes--
		_ = conn.Close() // the socket lives on in c
		if err == nil && !ln.stopped && l.isOpen() {
			c.tls = layer
			ln.updateInterest()
			ln.announce(l.attach(c))
			return
		}
		c.discard()
		if err != nil && !ln.stopped {
			ln.complain(&a.faults, "evloop: TLS handshake failed", err)
		}
		ln.connectionEnded()
		ln.finishIfIdle()
	})
}

// retryWaiting gives the client that is waiting, if any, another try.
func (a *tlsAcceptor) retryWaiting(ln *Listener) {
	if client := a.waiting; client != nil {
		a.waiting = nil
		a.handshake(ln, *client)
	}
}

// stop ends the handshakes, begun or not.
func (a *tlsAcceptor) stop() {
	a.cancel()
	if a.waiting != nil {
		_ = unix.Close(a.waiting.fd) // never used
		a.waiting = nil
	}
}

// describe returns an accepted socket with its addresses.
func (ln *Listener) describe(client accepted) connection {
	c := connection{fd: client.fd, local: ln.addr}
	if ln.wildcard {
		c.local = net.TCPAddrFromAddrPort(netip.AddrPortFrom(sys.LocalIP(c.fd), ln.port))
	}
	if client.peer.IsValid() {
		c.remote = net.TCPAddrFromAddrPort(client.peer)
	} else {
		c.remote = &net.UnixAddr{Net: "unix", Name: sys.PeerPath(c.fd)}
	}
	return c
}

// fileConn is net.FileConn without the further descriptor that it takes.
type fileConn struct {
	*os.File
	local, remote net.Addr
}

func (c *fileConn) LocalAddr() net.Addr  { return c.local }
func (c *fileConn) RemoteAddr() net.Addr { return c.remote }

// handshake blocks until conn, wrapped by side, is ready to move onto a loop.
func handshake(ctx context.Context, conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn,
	config *tls.Config, timeout time.Duration,
) (*tlsLayer, error) {
	layer := &tlsLayer{wire: tlsWire{Conn: conn}}
	layer.conn = side(&layer.wire, config)
	err := conn.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		err = layer.conn.HandshakeContext(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("TLS handshake with %v: %w", conn.RemoteAddr(), err)
	}
	return layer, nil
}
