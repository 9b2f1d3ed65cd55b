package test_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

func eachTLSVersion(t *testing.T, test func(t *testing.T, server, client *tls.Config)) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			server, client := streamIdentity().Server(), streamIdentity().Client()
			server.MinVersion, server.MaxVersion = version, version
			test(t, server, client)
		})
	}
}

func TestTLSBetweenStreamsWithALPNAndClientCertificates(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		l := newLoop(t, nil)
		caller := testcert.New("caller")
		server.NextProtos, client.NextProtos = []string{"echo"}, []string{"other", "echo"}
		server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, caller.Pool
		client.Certificates = []tls.Certificate{caller.Certificate}
		var accepted *evloop.Stream
		ln, err := l.ServeTLS(plainListener(t), server, func(s *evloop.Stream) {
			accepted = s
			echoStream(s)
		})
		must(t, err)
		var r dialReport
		l.DialTLS(t.Context(), "tcp", ln.Addr().String(), client, r.done)
		must(t, r.wait(t, l))
		got := collectInput(r.stream)
		put(t, r.stream, noise()[:1<<20])
		must(t, r.stream.CloseWrite())
		must(t, reportClose(r.stream).wait(t, l))
		must(t, receivesAll(got, noise()[:1<<20])())

		for s, peerName := range map[*evloop.Stream]string{accepted: "caller", r.stream: "server"} {
			state, ok := s.ConnectionState()
			if !ok || state.Version != server.MaxVersion || state.NegotiatedProtocol != "echo" ||
				state.PeerCertificates[0].Subject.CommonName != peerName {
				t.Errorf("the state with the %s is %+v", peerName, state)
			}
		}
		if client.ServerName != "" {
			t.Error("the caller's configuration was changed")
		}
	})
}

func TestPlainStreamHasNoTLSState(t *testing.T) {
	s, _ := overTCP(t, newLoop(t, nil))
	if _, ok := s.ConnectionState(); ok {
		t.Error("it has")
	}
}

func TestListenTLSNeedsACertificate(t *testing.T) {
	l := newLoop(t, nil)
	for _, config := range []*tls.Config{nil, {}} {
		_, err := l.ListenTLS("tcp", anyLoopbackPort, config, echoStream)
		wantMention(t, err, "certificate")
	}
}

func TestFailedHandshakesReachDoneAndAreLoggedSparingly(t *testing.T) {
	logger, log := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), func(*evloop.Stream) { t.Error("onAccept ran") })
	must(t, err)
	ln.SetMaxConns(1) // a failure must give its place back
	for range 3 {
		var r dialReport
		l.DialTLS(t.Context(), "tcp", ln.Addr().String(), testcert.New("stranger").Client(), r.done)
		if _, ok := errors.AsType[*tls.CertificateVerificationError](r.wait(t, l)); !ok {
			t.Errorf("done got %v", r.err)
		}
	}
	if strings.Count(log.String(), "handshake failed") != 1 {
		t.Errorf("logged %q", log)
	}
}

func TestStalledHandshakeDoesNotAffectOthers(t *testing.T) {
	l := newLoop(t, &evloop.Options{HandshakeTimeout: time.Hour})
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), echoStream)
	must(t, err)
	stalled := dialPeer(t, ln.Addr())
	put(t, stalled, "\x16\x03")
	var r dialReport
	l.DialTLS(t.Context(), "tcp", ln.Addr().String(), streamIdentity().Client(), r.done)
	must(t, r.wait(t, l))

	closed := reportClose(ln)
	must(t, ln.Close()) // which ends the stalled one
	must(t, closed.wait(t, l))
	if _, err := stalled.Read(make([]byte, 1)); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the stalled client got %v", err)
	}
}

func TestHandshakesAreBoundedInTime(t *testing.T) {
	logger, log := textLogger()
	l := newLoop(t, &evloop.Options{HandshakeTimeout: 20 * time.Millisecond, Logger: logger})
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), echoStream)
	must(t, err)
	beside(t, l, receivesAll(dialPeer(t, ln.Addr()), ""))
	tickUntil(t, l, func() bool { return log.Len() > 0 })
	wantMention(t, log, "timeout")

	var r dialReport
	l.DialTLS(t.Context(), "tcp", plainListener(t).Addr().String(), nil, r.done)
	wantErr(t, r.wait(t, l), os.ErrDeadlineExceeded)
}

// heldConn keeps what is written to it once holding is set.
type heldConn struct {
	net.Conn
	holding bool
	held    bytes.Buffer
}

func (c *heldConn) Write(p []byte) (int, error) {
	if c.holding {
		return c.held.Write(p)
	}
	return c.Conn.Write(p)
}

// SetWriteDeadline keeps crypto/tls from blocking the socket's writes after close_notify.
func (*heldConn) SetWriteDeadline(time.Time) error { return nil }

// recordsFor returns a TLS stream, its peer's socket, and records of the messages
// that the peer has yet to send.
func recordsFor(t *testing.T, l *evloop.Loop, server, client *tls.Config, messages ...string) (s *evloop.Stream, socket peerConn, records []byte) {
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	socket = dialPeer(t, ln.Addr())
	wire := &heldConn{Conn: socket}
	client.ServerName = "localhost"
	peer := tls.Client(wire, client)
	beside(t, l, peer.Handshake)
	tickUntil(t, l, func() bool { return s != nil })
	wire.holding = true
	for _, message := range messages {
		put(t, peer, message)
	}
	return s, socket, wire.held.Bytes()
}

func TestTLSRecordsMayArriveAByteAtATime(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		l := newLoop(t, nil)
		s, socket, records := recordsFor(t, l, server, client, "one ", "two")
		got := collectInput(s)
		for i := range records {
			put(t, socket, records[i:i+1])
			awaitInput(t, s)
			must(t, l.RunNoWait())
		}
		if got.String() != "one two" {
			t.Errorf("got %q", got)
		}
	})
}

func TestTLSCutOrDamagedRecordIsAnErrorNotAnEnd(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		for want, spoil := range map[string]func([]byte) []byte{
			io.ErrUnexpectedEOF.Error(): func(p []byte) []byte { return p[:len(p)-1] },
			"bad record MAC":            func(p []byte) []byte { p[len(p)-1]++; return p },
		} {
			l := newLoop(t, nil)
			s, socket, records := recordsFor(t, l, server, client, "whole", "spoilt")
			got := collectInput(s)
			s.OnEnd(func([]byte) { t.Error("OnEnd ran") })
			must(t, sendsAndEnds(socket, spoil(records))())
			if wantMention(t, reportClose(s).wait(t, l), want); got.String() != "whole" {
				t.Errorf("got %q", got)
			}
		}
	})
}

func TestTLSInputBehindTheHandshakeIsNotLost(t *testing.T) {
	l := newLoop(t, nil)
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), echoStream)
	must(t, err)
	// The client's last flight is held, and leaves in one packet with its data and its end.
	wire := &heldConn{Conn: dialPeer(t, ln.Addr())}
	client := streamIdentity().Client()
	client.ServerName = "localhost"
	client.VerifyConnection = func(tls.ConnectionState) error { wire.holding = true; return nil }
	peer := tls.Client(wire, client)
	beside(t, l, sendsAndEnds(peer, []byte("early")))
	put(t, wire.Conn, wire.held.Bytes())
	beside(t, l, receivesAll(peer, "early"))
}

func TestTLSPeerMayLeaveWithoutWaitingForTheFarewell(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		l := newLoop(t, nil)
		s, peer := acceptTLS(t, l, server, client)
		collectInput(s)
		must(t, peer.Close())
		must(t, reportClose(s).wait(t, l))
	})
}

func TestTLSKeepsInputWhenTheFarewellIsRefused(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTLS(t, l)
	must(t, sendsAndEnds(peer, []byte("a\nb\n"))())
	var tr trace
	s.OnData(eachLine(func(line string) {
		if tr.add(line); line == "a" {
			s.Pause()
		}
	}))
	closed := reportClose(s)
	run(t, l)
	resetPeer(t, peer)
	awaitHangUp(t, s)
	must(t, s.CloseWrite())
	s.Resume()
	must(t, closed.wait(t, l))
	tr.want(t, "a", "b")
}

func TestIdleTLSConnectionHoldsNoGoroutine(t *testing.T) {
	testos.NeedNative(t, "a stream with no goroutine")
	l := newLoop(t, nil)
	before := goleak.IgnoreCurrent()
	s, peer := overTLS(t, l)
	echoStream(s)
	put(t, peer, "hi")
	beside(t, l, receives(peer, "hi"))
	settle(t, l)
	goleak.VerifyNone(t, before)
}

func TestOpenSSLClientTalksToATLSListener(t *testing.T) {
	openssl, err := exec.LookPath("openssl")
	if err != nil {
		t.Skip(err)
	}
	authority := filepath.Join(t.TempDir(), "cert.pem")
	must(t, os.WriteFile(authority, streamIdentity().CertPEM, 0o600))
	eachTLSVersion(t, func(t *testing.T, server, _ *tls.Config) {
		l := newLoop(t, nil)
		server.NextProtos = []string{"greet"}
		ln, err := l.ListenTLS("tcp", anyLoopbackPort, server, func(s *evloop.Stream) {
			s.OnData(eachLine(func(name string) {
				state, _ := s.ConnectionState()
				fmt.Fprintln(s, state.NegotiatedProtocol, name)
				must(t, s.Close())
			}))
		})
		must(t, err)
		client := exec.CommandContext(t.Context(), openssl, "s_client", "-quiet", "-verify_return_error",
			"-CAfile", authority, "-alpn", "greet", "-connect", ln.Addr().String())
		client.Stdin = strings.NewReader("world\n")
		var out []byte
		beside(t, l, func() (err error) { out, err = client.Output(); return err })
		if string(out) != "greet world\n" {
			t.Errorf("got %q", out)
		}
	})
}

func TestHandshakeNeedsNoSecondDescriptor(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	logger, _ := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	ln, err := l.ListenTLS("tcp", anyLoopbackPort, streamIdentity().Server(), echoStream)
	must(t, err)
	peer := tlsPeer(t, ln.Addr(), streamIdentity().Client())
	hoard := hoardDescriptors(t)
	must(t, hoard[0].Close())
	for _, f := range hoard[1:] {
		defer f.Close()
	}
	beside(t, l, sendsAndEnds(peer, []byte("hi")), receivesAll(peer, "hi"))
}

func TestTLSStreamsKnowBothAddresses(t *testing.T) {
	l := newLoop(t, nil)
	var s *evloop.Stream
	ln, err := l.ListenTLS("tcp", ":0", streamIdentity().Server(), func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	var r dialReport
	l.DialTLS(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", ln.Addr().(*net.TCPAddr).Port), streamIdentity().Client(), r.done)
	must(t, r.wait(t, l))
	tickUntil(t, l, func() bool { return s != nil })
	if peer := r.stream; s.LocalAddr().String() != peer.RemoteAddr().String() || s.RemoteAddr().String() != peer.LocalAddr().String() {
		t.Errorf("got %v to %v, want %v to %v", s.RemoteAddr(), s.LocalAddr(), peer.LocalAddr(), peer.RemoteAddr())
	}
}
