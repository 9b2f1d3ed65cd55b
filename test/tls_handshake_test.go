package test_test

import (
	"crypto"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testcert"
)

// tlsPeer connects a client that has not begun its handshake.
func tlsPeer(t *testing.T, addr net.Addr, config *tls.Config) *tls.Conn {
	config.ServerName = "localhost"
	return tls.Client(dialPeer(t, addr), config)
}

// gauge records the most calls that were in progress at once.
type gauge struct{ now, most atomic.Int32 }

func (g *gauge) during(d time.Duration) {
	n := g.now.Add(1)
	for most := g.most.Load(); n > most && !g.most.CompareAndSwap(most, n); {
		most = g.most.Load()
	}
	time.Sleep(d) // room for an overlap that must not happen
	g.now.Add(-1)
}

type gaugedSigner struct {
	crypto.Signer
	gauge
}

func (s *gaugedSigner) Sign(r io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	s.during(2 * time.Millisecond)
	return s.Signer.Sign(r, digest, opts)
}

func shakeHandsAtOnce(t *testing.T, l *evloop.Loop, server *tls.Config, clients int) {
	accepted := 0
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, func(*evloop.Stream) { accepted++ })
	must(t, err)
	var parts []func() error
	for range clients {
		parts = append(parts, tlsPeer(t, ln.Addr(), streamIdentity().Client()).Handshake)
	}
	beside(t, l, parts...)
	tickUntil(t, l, func() bool { return accepted == clients })
}

func TestHandshakesLeaveTheLoopAProcessor(t *testing.T) {
	useProcessors(t, 3)
	server := streamIdentity().Server()
	signer := &gaugedSigner{Signer: server.Certificates[0].PrivateKey.(crypto.Signer)}
	server.Certificates[0].PrivateKey = signer
	shakeHandsAtOnce(t, newLoop(t, nil), server, 12)
	if most := signer.most.Load(); most > 2 {
		t.Errorf("%d handshakes computed at once", most)
	}
}

func TestHandshakesHoldNoSlotInsideCallbacks(t *testing.T) {
	const clients = 4
	useProcessors(t, 2)
	var arrived atomic.Int32
	all := make(chan struct{})
	inner := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if arrived.Add(1) == clients {
			close(all)
		}
		select {
		case <-all:
		case <-hello.Context().Done():
		}
		return &streamIdentity().Certificate, nil
	}}
	server := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return inner, nil }}
	shakeHandsAtOnce(t, newLoop(t, nil), server, clients)
}

func TestHandshakesTakeTurnsPastTheirLimit(t *testing.T) {
	var inside gauge
	server := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		inside.during(2 * time.Millisecond)
		return &streamIdentity().Certificate, nil
	}}
	shakeHandsAtOnce(t, newLoop(t, &evloop.Options{MaxHandshakes: 2}), server, 10)
	if most := inside.most.Load(); most > 2 {
		t.Errorf("%d handshakes were in progress", most)
	}
}

func TestSilentClientsUseUpNoHandshakes(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxHandshakes: 1, HandshakeTimeout: time.Hour})
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), echoStream)
	must(t, err)
	dialPeer(t, ln.Addr())
	put(t, dialPeer(t, ln.Addr()), "\x16\x03\x01\x02\x00half a record")
	beside(t, l, tlsPeer(t, ln.Addr(), streamIdentity().Client()).Handshake)
}

func TestSessionsResumeWhenTheConfigurationHasCallbacks(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		l := newLoop(t, nil)
		server.VerifyConnection = func(tls.ConnectionState) error { return nil }
		client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, func(s *evloop.Stream) { put(t, s, "hi") })
		must(t, err)
		for _, want := range []bool{false, true} {
			var r dialReport
			l.DialTLS(t.Context(), "tcp", ln.Addr().String(), client, r.done)
			must(t, r.wait(t, l))
			got := collectInput(r.stream)
			tickUntil(t, l, func() bool { return got.Len() == 2 })
			if state, _ := r.stream.ConnectionState(); state.DidResume != want {
				t.Errorf("resumed: %v, want %v", state.DidResume, want)
			}
		}
	})
}

func TestPanicInAHandshakeCallbackFailsThatHandshake(t *testing.T) {
	l := newLoop(t, nil)
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), echoStream)
	must(t, err)
	client := streamIdentity().Client()
	client.VerifyConnection = func(tls.ConnectionState) error { panic("boom") }
	var r dialReport
	l.DialTLS(t.Context(), "tcp", ln.Addr().String(), client, r.done)
	if _, ok := errors.AsType[*evloop.PanicError](r.wait(t, l)); !ok {
		t.Errorf("done got %v", r.err)
	}
}

func TestShutdownLetsAHandshakeFinish(t *testing.T) {
	l := newLoop(t, nil)
	server := streamIdentity().Server()
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		l.Shutdown(patience)
		return nil, nil
	}
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, func(s *evloop.Stream) {
		put(t, s, "served")
		must(t, s.Close())
	})
	must(t, err)
	got := readToEnd(t, tlsPeer(t, ln.Addr(), streamIdentity().Client()))
	run(t, l)
	if data, err := got(); string(data) != "served" || err != nil {
		t.Errorf("the client got %q, %v", data, err)
	}
}

// In TLS 1.3 a client hears only after its handshake that its certificate will not do.
func TestAlertDecidesTheOutcomeOfAClose(t *testing.T) {
	logger, _ := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	server := streamIdentity().Server()
	server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, testcert.New("caller").Pool
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, echoStream)
	must(t, err)
	for _, size := range []int{10, 8 << 20} {
		var r dialReport
		l.DialTLS(t.Context(), "tcp", ln.Addr().String(), streamIdentity().Client(), r.done)
		must(t, r.wait(t, l))
		closed := reportClose(r.stream)
		tickUntil(t, l, func() bool { return l.Stats().Handles["stream"] == 1 })
		_, _ = r.stream.Write(noise()[:size]) // it may be the first to find the server gone
		_ = r.stream.Close()
		wantMention(t, closed.wait(t, l), "certificate required")
	}
}
