package test_test

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/evloop/evloop"
)

// wrappingListener passes each connection through wrap. Its type has no ==.
type wrappingListener struct {
	net.Listener
	wrap func(net.Conn) net.Conn
}

func (ln wrappingListener) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return ln.wrap(conn), nil
}

func listenWrapped(t *testing.T, wrap func(net.Conn) net.Conn) net.Listener {
	t.Helper()
	socket, err := net.Listen("tcp", anyLoopbackPort)
	must(t, err)
	return wrappingListener{socket, wrap}
}

// openWrapper shows its socket, and can half-close.
type openWrapper struct{ peerConn }

func (w openWrapper) NetConn() net.Conn { return w.peerConn }

func wrapOpenly(conn net.Conn) net.Conn { return openWrapper{conn.(peerConn)} }

func overWrapper(t *testing.T, l *evloop.Loop) (s *evloop.Stream, peer peerConn) {
	t.Helper()
	ln, err := l.Serve(listenWrapped(t, wrapOpenly), func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	peer = dialPeer(t, ln.Addr())
	tickUntil(t, l, func() bool { return s != nil })
	must(t, ln.Close())
	return s, peer
}

func overTLSListener(t *testing.T, l *evloop.Loop) (s *evloop.Stream, _ peerConn) {
	t.Helper()
	socket, err := tls.Listen("tcp", anyLoopbackPort, streamIdentity().Server())
	must(t, err)
	ln, err := l.Serve(socket, func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	config := streamIdentity().Client()
	config.ServerName = "localhost"
	peer := tls.Client(dialPeer(t, ln.Addr()), config)
	beside(t, l, peer.Handshake)
	tickUntil(t, l, func() bool { return s != nil })
	must(t, ln.Close())
	return s, peer
}
