package transport

import (
	"crypto/tls"
	"net"
	"reflect"
	"syscall"
	"time"
)

// layers is what NetConn shows of a connection's insides.
type layers struct {
	bottom   net.Conn        // the innermost
	socket   net.Conn        // the same, if it is one of package net's
	raw      syscall.RawConn // of the innermost, to ask the kernel about it and never to move bytes
	hasTLS   bool
	hidesTLS bool // beneath some other wrapper
	standard bool // all of it is the standard library's
}

func layersOf(conn net.Conn) layers {
	const maxDepth = 16 // a NetConn may return its receiver
	l := layers{bottom: conn, standard: true}
	for range maxDepth {
		_, isTLS := l.bottom.(*tls.Conn)
		_, speaksTLS := l.bottom.(tlsConn)
		wrapper, ok := l.bottom.(interface{ NetConn() net.Conn })
		if !ok || wrapper.NetConn() == nil {
			break
		}
		l.standard = l.standard && isTLS
		l.hasTLS = l.hasTLS || speaksTLS
		l.hidesTLS = l.hidesTLS || speaksTLS && !l.standard
		l.bottom = wrapper.NetConn()
	}
	if isSocket(l.bottom) {
		l.socket = l.bottom
	} else if !isMemoryPipe(l.bottom) {
		l.standard = false
	}
	if shown, ok := l.bottom.(syscall.Conn); ok {
		l.raw, _ = shown.SyscallConn() // nil on failure
	}
	return l
}

// close closes conn, whose layers these are. Only CloseWrite may send close_notify, so TLS
// is passed over where it is outermost, and elsewhere finds its connection gone.
func (l layers) close(conn net.Conn, reset bool) {
	if tcp, ok := l.socket.(*net.TCPConn); ok && reset {
		_ = tcp.SetLinger(0)
	}
	if reset && (l.hidesTLS || l.socket != nil && !l.standard) {
		_ = l.bottom.Close()
	}
	for t, ok := conn.(*tls.Conn); ok; t, ok = conn.(*tls.Conn) {
		conn = t.NetConn()
	}
	_ = conn.Close()
	if !l.standard {
		_ = conn.SetDeadline(time.Unix(1, 0)) // for a Close that leaves its callers waiting
	}
}

func isSocket(conn net.Conn) bool {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		return true
	}
	return false
}

// isMemoryPipe reports whether conn comes from net.Pipe, whose type has no exported name.
func isMemoryPipe(conn net.Conn) bool { return reflect.TypeOf(conn).String() == "*net.pipe" }
