package test_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

const anyLoopbackPort = "127.0.0.1:0"

var streamIdentity = sync.OnceValue(func() *testcert.Identity { return testcert.New("server") })

// noise returns 32 MiB in which a lost, repeated or moved byte shows. It must not be changed.
var noise = sync.OnceValue(func() []byte {
	p := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(p)
	return p
})

// peerConn is the far end of a stream.
type peerConn interface {
	net.Conn
	CloseWrite() error
}

// A transport connects a peer to a stream that l has accepted.
type transport func(*testing.T, *evloop.Loop) (*evloop.Stream, peerConn)

func eachTransport(t *testing.T, test func(*testing.T, transport)) {
	t.Run("tcp", func(t *testing.T) { test(t, overTCP) })
	t.Run("unix", func(t *testing.T) { test(t, overUnix) })
	t.Run("tls", func(t *testing.T) { test(t, overTLS) })
	t.Run("wrapper", func(t *testing.T) { test(t, overWrapper) })
	t.Run("tls.Conn", func(t *testing.T) { test(t, overTLSListener) })
}

func overTCP(t *testing.T, l *evloop.Loop) (*evloop.Stream, peerConn) {
	return acceptOne(t, l, "tcp", anyLoopbackPort)
}

func overUnix(t *testing.T, l *evloop.Loop) (*evloop.Stream, peerConn) {
	return acceptOne(t, l, "unix", unixSocketPath(t))
}

func overTLS(t *testing.T, l *evloop.Loop) (*evloop.Stream, peerConn) {
	return acceptTLS(t, l, streamIdentity().Server(), streamIdentity().Client())
}

func acceptOne(t *testing.T, l *evloop.Loop, network, address string) (s *evloop.Stream, peer peerConn) {
	t.Helper()
	ln, err := l.Listen(network, address, func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	peer = dialPeer(t, ln.Addr())
	tickUntil(t, l, func() bool { return s != nil })
	must(t, ln.Close())
	return s, peer
}

func acceptTLS(t *testing.T, l *evloop.Loop, server, client *tls.Config) (s *evloop.Stream, peer *tls.Conn) {
	t.Helper()
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	client.ServerName = "localhost"
	peer = tls.Client(dialPeer(t, ln.Addr()), client)
	beside(t, l, func() error { return peer.Handshake() })
	tickUntil(t, l, func() bool { return s != nil })
	must(t, ln.Close())
	return s, peer
}

// unixSocketPath is short, since a socket's path is limited to about 100 bytes.
func unixSocketPath(t *testing.T) string {
	testos.NeedUnixSockets(t)
	dir, err := os.MkdirTemp("", "ev")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "s")
}

func dialPeer(t *testing.T, addr net.Addr) peerConn {
	t.Helper()
	conn, err := net.Dial(addr.Network(), addr.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(peerConn)
}

// tickUntil runs l until done reports true, which it is asked at least once a millisecond.
func tickUntil(t *testing.T, l *evloop.Loop, done func() bool) {
	t.Helper()
	pulse := l.Every(time.Millisecond, func() {})
	defer pulse.Stop()
	for deadline := time.Now().Add(patience); !done(); {
		if time.Now().After(deadline) {
			t.Fatal("timed out running the loop")
		}
		must(t, l.RunOnce())
	}
}

// beside runs l while the peers' parts, which may block, run on goroutines of their own.
func beside(t *testing.T, l *evloop.Loop, parts ...func() error) {
	t.Helper()
	results := make(chan error, len(parts))
	for _, part := range parts {
		go func() { results <- part() }()
	}
	tickUntil(t, l, func() bool { return len(results) == len(parts) })
	for range parts {
		must(t, <-results)
	}
}

// settle runs l until it sleeps through 10 ms, and so fails if it spins.
func settle(t *testing.T, l *evloop.Loop) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		ticks, over := 0, false
		l.AfterFunc(10*time.Millisecond, func() { over = true })
		for ; !over; ticks++ {
			must(t, l.RunOnce())
		}
		if ticks == 1 {
			return
		}
	}
	t.Fatal("the loop does not sleep")
}

// closeReport is what a handle's close callback was given.
type closeReport struct {
	closed bool
	err    error
}

func reportClose(h evloop.Handle) *closeReport {
	r := new(closeReport)
	h.OnClose(func(err error) { r.closed, r.err = true, err })
	return r
}

func (r *closeReport) wait(t *testing.T, l *evloop.Loop) error {
	t.Helper()
	tickUntil(t, l, func() bool { return r.closed })
	return r.err
}

func echoStream(s *evloop.Stream) {
	s.OnData(func(p []byte) int {
		n, _ := s.Write(p) // a failure closes the stream
		return n
	})
}

// collectInput starts reading s into the buffer that it returns.
func collectInput(s *evloop.Stream) *bytes.Buffer {
	got := new(bytes.Buffer)
	s.OnData(func(p []byte) int {
		got.Write(p)
		return len(p)
	})
	return got
}

func put[T string | []byte](t *testing.T, w io.Writer, data T) {
	t.Helper()
	_, err := w.Write([]byte(data))
	must(t, err)
}

// sendsAndEnds is a peer's part.
func sendsAndEnds(peer peerConn, data []byte) func() error {
	return func() error {
		_, err := peer.Write(data)
		return errors.Join(err, peer.CloseWrite())
	}
}

// receives is a peer's part that reads want and no more.
func receives[T string | []byte](peer io.Reader, want T) func() error {
	return func() error {
		buf := make([]byte, min(len(want), 64<<10))
		for rest := []byte(want); len(rest) > 0; {
			n, err := peer.Read(buf[:min(len(buf), len(rest))])
			if !bytes.Equal(buf[:n], rest[:n]) {
				return errors.New("the peer received the wrong bytes")
			}
			if rest = rest[n:]; err != nil && len(rest) > 0 {
				return err
			}
		}
		return nil
	}
}

// receivesAll is a peer's part that reads want and then an orderly end.
func receivesAll[T string | []byte](peer io.Reader, want T) func() error {
	return func() error {
		if err := receives(peer, want)(); err != nil {
			return err
		}
		n, err := io.Copy(io.Discard, peer)
		if n > 0 {
			return errors.New("the peer received too much")
		}
		return err
	}
}

func wantReset(t *testing.T, peer io.Reader) {
	t.Helper()
	_, err := io.Copy(io.Discard, peer)
	testos.NeedResets(t)
	wantErr(t, oserr.Match(err), syscall.ECONNRESET)
}

// tcpUnder returns the socket of a TCP or TLS peer.
func tcpUnder(peer net.Conn) *net.TCPConn {
	if c, ok := peer.(*tls.Conn); ok {
		peer = c.NetConn()
	}
	return peer.(*net.TCPConn)
}

func resetPeer(t *testing.T, peer net.Conn) {
	t.Helper()
	testos.NeedResets(t)
	must(t, errors.Join(tcpUnder(peer).SetLinger(0), tcpUnder(peer).Close()))
}

// narrow shrinks the kernel's buffer for s, so that a megabyte makes a backlog.
func narrow(t *testing.T, s *evloop.Stream) {
	t.Helper()
	testos.NeedSockets(t)
	must(t, s.Control(func(fd int) error { return testos.SendBuffer.Set(fd, 64<<10) }))
}

// awaitInput blocks until the kernel reports input, or a hang-up, for s. Where a goroutine
// reads for s, that may have taken the input already, and nothing shows when it has.
func awaitInput(t *testing.T, s *evloop.Stream) {
	t.Helper()
	if testos.Portable || strings.Contains(t.Name(), "/wrapper") || strings.Contains(t.Name(), "/tls.Conn") {
		time.Sleep(50 * time.Millisecond)
		return
	}
	awaitKernel(t, s, true)
}

// awaitHangUp blocks until the kernel reports a hang-up for s.
func awaitHangUp(t *testing.T, s *evloop.Stream) {
	t.Helper()
	awaitKernel(t, s, false)
}

func awaitKernel(t *testing.T, s *evloop.Stream, input bool) {
	t.Helper()
	testos.NeedSockets(t)
	must(t, s.Control(func(fd int) error { return testos.AwaitSocket(fd, input, patience) }))
}
