package test_test

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// dialReport is what Dial's done was given.
type dialReport struct {
	closeReport
	stream *evloop.Stream
}

func (r *dialReport) done(s *evloop.Stream, err error) { r.closed, r.stream, r.err = true, s, err }

func plainListener(t *testing.T) net.Listener {
	socket, err := net.Listen("tcp", anyLoopbackPort)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func acceptPeer(t *testing.T, socket net.Listener) peerConn {
	conn, err := socket.Accept()
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(peerConn)
}

func dialStream(t *testing.T, l *evloop.Loop) (*evloop.Stream, peerConn) {
	socket := plainListener(t)
	var r dialReport
	l.Dial(t.Context(), "tcp", socket.Addr().String(), r.done)
	must(t, r.wait(t, l))
	return r.stream, acceptPeer(t, socket)
}

func TestDialConnectsOverTCPAndUnixSockets(t *testing.T) {
	l := newLoop(t, nil)
	for network, address := range map[string]string{"tcp": anyLoopbackPort, "unix": unixSocketPath(t)} {
		ln, err := l.Listen(network, address, echoStream)
		must(t, err)
		var r dialReport
		l.Dial(t.Context(), network, ln.Addr().String(), r.done)
		must(t, r.wait(t, l))
		s := r.stream
		if network == "tcp" {
			wantTuned(t, s)
		}
		got := collectInput(s)
		put(t, s, "hi")
		must(t, s.CloseWrite())
		must(t, reportClose(s).wait(t, l))
		if got.String() != "hi" || s.RemoteAddr().String() != ln.Addr().String() {
			t.Errorf("got %q from %v", got, s.RemoteAddr())
		}
	}
}

func TestDialErrorsArriveInDone(t *testing.T) {
	l := newLoop(t, nil)
	// A connection's own port is reserved, and nothing listens on it.
	_, far := connectedConns(t)
	refusing := far.LocalAddr().String()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx              context.Context
		network, address string
		want             error
	}{
		{t.Context(), "tcp", refusing, syscall.ECONNREFUSED},
		{t.Context(), "unix", unixSocketPath(t), syscall.ENOENT},
		{t.Context(), "udp", refusing, net.UnknownNetworkError("udp")},
		{ended, "tcp", refusing, context.Canceled},
	} {
		var r dialReport
		if l.Dial(c.ctx, c.network, c.address, r.done); r.closed {
			t.Error("done ran inside Dial")
		}
		if wantErr(t, r.wait(t, l), c.want); r.stream != nil {
			t.Error("a failed dial gave a stream")
		}
	}
}

func TestContextEndsADialThroughAStalledResolver(t *testing.T) {
	checkLeaks(t)
	silent, err := net.ListenPacket("udp", anyLoopbackPort)
	must(t, err)
	defer silent.Close()
	testOver := t.Context()
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.Dial("udp", silent.LocalAddr().String())
		if err == nil { // package net abandons a look-up, which would outlive the test
			context.AfterFunc(testOver, func() { _ = conn.Close() })
		}
		return conn, err
	}}
	l := newLoop(t, &evloop.Options{Dialer: &net.Dialer{Resolver: resolver}})
	var cancelled, expired dialReport
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l.Dial(ctx, "tcp", "stalled.test.:1", cancelled.done)
	beside(t, l, func() error { _, _, err := silent.ReadFrom(make([]byte, 512)); return err })
	l.AfterFunc(0, cancel)
	wantErr(t, cancelled.wait(t, l), context.Canceled)

	ctx, cancel = context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	l.Dial(ctx, "tcp", "stalled.test.:1", expired.done)
	wantErr(t, expired.wait(t, l), context.DeadlineExceeded)
}

func TestDialThatNobodyTakesIsClosed(t *testing.T) {
	l := newLoop(t, nil)
	socket := plainListener(t)
	l.Dial(t.Context(), "tcp", socket.Addr().String(), nil)
	run(t, l)
	must(t, receivesAll(acceptPeer(t, socket), "")())

	var r dialReport
	l.Dial(t.Context(), "tcp", socket.Addr().String(), r.done)
	peer := acceptPeer(t, socket)
	must(t, l.Close())
	wantErr(t, r.err, evloop.ErrClosed)
	must(t, receivesAll(peer, "")())
}
