package test_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func localhostClient() *tls.Config {
	config := streamIdentity().Client()
	config.ServerName = "localhost"
	return config
}

func TestStartTLSBetweenStreamsKeepsTheOrderOfEverything(t *testing.T) {
	l := newLoop(t, nil)
	var server, client trace
	ln, err := l.Listen("tcp", anyLoopbackPort, func(s *evloop.Stream) {
		s.OnData(eachLine(func(line string) {
			server.add(line)
			if line == "STARTTLS" {
				put(t, s, strings.Repeat("x", 1<<20)+"\ngo ahead\n")
				s.StartTLS(t.Context(), streamIdentity().Server(), func(err error) { server.add(fmt.Sprint("done ", err)) })
				put(t, s, "secret\n")
			}
		}))
	})
	must(t, err)
	var r dialReport
	l.Dial(t.Context(), "tcp", ln.Addr().String(), r.done)
	must(t, r.wait(t, l))
	s := r.stream
	put(t, s, "STARTTLS\n")
	s.OnData(eachLine(func(line string) {
		_, secure := s.ConnectionState()
		client.add(fmt.Sprint(line[:min(len(line), 8)], " ", secure))
		if line == "go ahead" {
			s.StartTLSClient(t.Context(), streamIdentity().Client(), func(err error) { client.add(fmt.Sprint("done ", err)) })
			put(t, s, "password\n")
			must(t, s.CloseWrite())
		}
	}))
	must(t, reportClose(s).wait(t, l))
	server.want(t, "STARTTLS", "done <nil>", "password")
	client.want(t, "xxxxxxxx false", "go ahead false", "done <nil>", "secret true")
}

// prefixedConn sends a header in one packet with the first write.
type prefixedConn struct {
	net.Conn
	header string
}

func (c *prefixedConn) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append([]byte(c.header), p...))
	c.header = ""
	return len(p), err
}

func TestStartTLSBehindAProxyHeader(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect transport) { // over TLS, that is TLS within TLS
		l := newLoop(t, nil)
		s, socket := connect(t, l)
		s.OnData(eachLine(func(header string) {
			s.StartTLS(t.Context(), streamIdentity().Server(), nil)
			fmt.Fprintln(s, header)
			echoStream(s)
		}))
		const header = "PROXY TCP4 127.0.0.2 127.0.0.1 50000 443\r\n"
		peer := tls.Client(&prefixedConn{socket, header}, localhostClient())
		beside(t, l, sendsAndEnds(peer, noise()[:1<<20]), receivesAll(peer, header+string(noise()[:1<<20])))
	})
}

func TestStartTLSDeliversNothingThatArrivedInTheClear(t *testing.T) {
	testos.NeedResets(t)
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var tr trace
	var result error
	s.OnData(eachLine(func(line string) {
		tr.add(line)
		s.StartTLS(t.Context(), streamIdentity().Server(), func(err error) { result = err })
		_, _ = s.Write([]byte("secret"))
	}))
	put(t, peer, "STARTTLS\ninjected command\n")
	if err := reportClose(s).wait(t, l); err == nil || result == nil {
		t.Errorf("done got %v, and OnClose %v", result, err)
	}
	tr.want(t, "STARTTLS")
	if got, err := io.ReadAll(peer); err == nil || strings.Contains(string(got), "secret") {
		t.Errorf("the peer got %q, %v", got, err)
	}
}

func TestStartTLSThatCannotFinishAbortsTheStream(t *testing.T) {
	testos.NeedResets(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx     context.Context
		config  *tls.Config
		mention string
	}{
		"no certificate": {t.Context(), nil, "certificate"},
		"ended context":  {cancelled, streamIdentity().Server(), "canceled"},
		"silent peer":    {t.Context(), streamIdentity().Server(), "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{HandshakeTimeout: 10 * time.Millisecond})
			s, peer := overTCP(t, l)
			closed := reportClose(s)
			var result error
			s.StartTLS(c.ctx, c.config, func(err error) { result = err })
			_, _ = s.Write([]byte("secret"))
			wantMention(t, closed.wait(t, l), c.mention)
			wantMention(t, result, c.mention)
			if got, err := io.ReadAll(peer); err == nil || len(got) > 0 {
				t.Errorf("the peer got %q, %v", got, err)
			}
		})
	}
}

func TestCloseWaitsForStartTLS(t *testing.T) {
	l := newLoop(t, nil)
	s, socket := overTCP(t, l)
	s.StartTLS(t.Context(), streamIdentity().Server(), nil)
	put(t, s, "bye")
	must(t, s.Close())
	closed := reportClose(s)
	beside(t, l, receivesAll(tls.Client(socket, localhostClient()), "bye"))
	must(t, closed.wait(t, l))
}

func TestCloseAfterStartTLSInOnDataLetsTheHandshakeFinish(t *testing.T) {
	for name, plain := range map[string][]byte{"at once": nil, "behind a backlog": noise()[:16<<20]} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			s, socket := overTCP(t, l)
			closed := reportClose(s)
			finish := func() {
				put(t, s, "bye")
				must(t, s.Close())
			}
			s.OnData(eachLine(func(string) {
				put(t, s, plain)
				s.StartTLS(t.Context(), streamIdentity().Server(), nil)
				if plain == nil {
					finish()
				} else {
					l.AfterFunc(0, finish)
				}
			}))
			peer := tls.Client(&prefixedConn{&skippingConn{socket, len(plain)}, "PROXY\n"}, localhostClient())
			beside(t, l, receivesAll(peer, "bye"))
			must(t, closed.wait(t, l))
		})
	}
}

// skippingConn drops the first bytes of its input.
type skippingConn struct {
	net.Conn
	skip int
}

func (c *skippingConn) Read(p []byte) (int, error) {
	n, err := io.CopyN(io.Discard, c.Conn, int64(c.skip))
	c.skip -= int(n)
	if err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func TestConnReadsNothingInTheClearAfterStartTLS(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := overTCP(t, l)
	var got []byte
	var r closeReport
	l.Async(t.Context(), func(*evloop.Task) error {
		in := bufio.NewReader(s.Conn())
		_, err := in.ReadString('\n')
		ahead, _ := in.Peek(in.Buffered())
		if err := errors.Join(err, s.Unread(ahead)); err != nil {
			return err
		}
		s.StartTLS(t.Context(), streamIdentity().Server(), nil)
		got, err = io.ReadAll(s.Conn())
		return err
	}, func(err error) { r.closed, r.err = true, err })
	must(t, sendsAndEnds(peer, []byte("STARTTLS\ninjected command\n"))())
	if err := r.wait(t, l); err == nil || len(got) > 0 {
		t.Errorf("the task read %q, %v", got, err)
	}
}

func TestStartTLSInATask(t *testing.T) {
	l := newLoop(t, nil)
	s, socket := overTCP(t, l)
	l.Async(t.Context(), func(task *evloop.Task) error {
		conn := s.Conn()
		defer conn.Close()
		if _, err := io.ReadFull(conn, make([]byte, len("STARTTLS\n"))); err != nil {
			return err
		}
		err := task.Await(func(ctx context.Context, done func(error)) { s.StartTLS(ctx, streamIdentity().Server(), done) })
		if err != nil {
			return err
		}
		line, _ := bufio.NewReader(conn).ReadString('\n')
		_, err = io.WriteString(conn, line)
		return err
	}, func(err error) { must(t, err) })
	peer := tls.Client(&prefixedConn{socket, "STARTTLS\n"}, localhostClient())
	beside(t, l, sendsAndEnds(peer, []byte("hi\n")), receivesAll(peer, "hi\n"))
}

func TestOpenSSLClientStartsTLSInSMTP(t *testing.T) {
	openssl, err := exec.LookPath("openssl")
	if err != nil {
		t.Skip(err)
	}
	authority := filepath.Join(t.TempDir(), "cert.pem")
	must(t, os.WriteFile(authority, streamIdentity().CertPEM, 0o600))
	l := newLoop(t, nil)
	ln, err := l.Listen("tcp", anyLoopbackPort, func(s *evloop.Stream) {
		put(t, s, "220 localhost\r\n")
		s.OnData(eachLine(func(line string) {
			switch verb, _, _ := strings.Cut(strings.TrimSpace(line), " "); verb {
			case "EHLO":
				put(t, s, "250-localhost\r\n250 STARTTLS\r\n")
			case "STARTTLS":
				put(t, s, "220 ready\r\n")
				s.StartTLS(t.Context(), streamIdentity().Server(), func(err error) { must(t, err) })
			default:
				_, secure := s.ConnectionState()
				fmt.Fprintf(s, "221 %s %v\r\n", verb, secure)
				must(t, s.Close())
			}
		}))
	})
	must(t, err)
	client := exec.CommandContext(t.Context(), openssl, "s_client", "-quiet", "-verify_return_error",
		"-CAfile", authority, "-starttls", "smtp", "-connect", ln.Addr().String())
	client.Stdin = strings.NewReader("noop\r\n")
	var out []byte
	beside(t, l, func() (err error) { out, err = client.Output(); return err })
	wantMention(t, string(out), "221 noop true")
}
