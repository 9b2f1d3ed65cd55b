package evloop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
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
		return handshake(ctx, conn, tls.Client, config, timeout)
	})
}

// ConnectionState returns the details of a TLS stream's handshake, also after
// closing. For any other stream ok is false.
func (s *Stream) ConnectionState() (state tls.ConnectionState, ok bool) {
	if s.more == nil || s.more.tls == nil {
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
}

// handshake takes an accepted socket through its handshake and on to onAccept.
func (a *tlsAcceptor) handshake(ln *Listener, fd int) {
	l, begun := ln.loop, false
	a.handshakes++
	work := func(ctx context.Context) (connection, error) {
		begun = true
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		_ = file.Close() // conn has its own descriptor
		if err != nil {
			return connection{}, err
		}
		defer conn.Close() // on success it is closed already
		return handshake(ctx, conn, tls.Server, a.config, l.opts.HandshakeTimeout)
	}
	startJob(a.ctx, l, noLane, site{"TLS handshake", funcPC(ln.onAccept)}, work, func(c connection, err error) {
		a.handshakes--
		if err == nil && !ln.stopped && l.stage == stageOpen {
			ln.updateInterest()
			ln.announce(l.attach(c))
			return
		}
		if !begun {
			_ = unix.Close(fd) // never used
		} else if err == nil {
			c.discard()
		}
		if err != nil && !ln.stopped {
			ln.complain(&a.faults, "evloop: TLS handshake failed", err)
		}
		ln.connectionEnded()
		ln.finishIfIdle()
	})
}

// handshake blocks until conn, wrapped by side, is ready to move onto a loop.
func handshake(ctx context.Context, conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn,
	config *tls.Config, timeout time.Duration,
) (connection, error) {
	layer := &tlsLayer{wire: tlsWire{Conn: conn}}
	layer.conn = side(&layer.wire, config)
	err := conn.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		err = layer.conn.HandshakeContext(ctx)
	}
	if err != nil {
		return connection{}, fmt.Errorf("TLS handshake with %v: %w", conn.RemoteAddr(), err)
	}
	c, err := detachConn(conn)
	c.tls = layer
	return c, err
}
