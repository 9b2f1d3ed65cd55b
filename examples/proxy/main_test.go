package main

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop/examples/internal/exampletest"
	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

func TestMain(m *testing.M) {
	exampletest.Main(main)
	goleak.VerifyTestMain(m)
}

var must = exampletest.Must

// serveOnce returns the address of an upstream that gives its one connection to serve.
func serveOnce(t *testing.T, serve func(*net.TCPConn)) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var served sync.WaitGroup
	t.Cleanup(func() {
		ln.Close()
		served.Wait()
	})
	served.Go(func() {
		if conn, err := ln.Accept(); err == nil {
			defer conn.Close()
			serve(conn.(*net.TCPConn))
		}
	})
	return ln.Addr().String()
}

// The clients check what these two do.

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

func echoAfterTheEnd(conn *net.TCPConn) {
	if all, err := io.ReadAll(conn); err == nil {
		_, _ = conn.Write(all)
	}
}

// wantReset connects to addr, sends nothing, and expects no clean end.
func wantReset(t *testing.T, addr string) {
	t.Helper()
	testos.NeedResets(t)
	conn, err := net.Dial("tcp", addr) // the reset may be quick enough to fail this
	if err == nil {
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(exampletest.Patience)))
		_, err = io.ReadAll(conn)
	}
	if !errors.Is(oserr.Match(err), syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

func TestPassesOnAHalfClose(t *testing.T) {
	addr := exampletest.Start(t, "-to", serveOnce(t, echoAfterTheEnd))
	exampletest.WantEcho(t, exampletest.Dial(t, addr), 32<<20)
}

func TestReadsNoFasterThanTheUpstream(t *testing.T) {
	stalled := func(*net.TCPConn) { <-t.Context().Done() }
	conn := exampletest.Dial(t, exampletest.Start(t, "-to", serveOnce(t, stalled)))
	chunk := make([]byte, 1<<20)
	for range 60 { // more than the kernel holds, and less than would abort the stream
		must(t, conn.SetDeadline(time.Now().Add(200*time.Millisecond)))
		if _, err := conn.Write(chunk); errors.Is(err, os.ErrDeadlineExceeded) {
			return
		} else {
			must(t, err)
		}
	}
	t.Error("the proxy kept reading")
}

func TestDropsAnIdleConnection(t *testing.T) {
	wantReset(t, exampletest.Start(t, "-to", serveOnce(t, echo), "-idle", "20ms"))
}

func TestResetsTheClientWhenTheUpstreamFails(t *testing.T) {
	reset := func(conn *net.TCPConn) { _ = conn.SetLinger(0) }
	wantReset(t, exampletest.Start(t, "-to", serveOnce(t, reset)))
	// The port of a connection is taken, and nothing listens on it.
	refusing := exampletest.Dial(t, serveOnce(t, echo)).LocalAddr().String()
	wantReset(t, exampletest.Start(t, "-to", refusing))
}

func startWithTLS(t *testing.T, serve func(*net.TCPConn)) (addr, certFile string, id *testcert.Identity) {
	id, dir := testcert.New("proxy"), t.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	must(t, errors.Join(os.WriteFile(certFile, id.CertPEM, 0o600), os.WriteFile(keyFile, id.KeyPEM, 0o600)))
	return exampletest.Start(t, "-to", serveOnce(t, serve), "-cert", certFile, "-key", keyFile), certFile, id
}

func TestTerminatesTLS(t *testing.T) {
	addr, _, id := startWithTLS(t, echoAfterTheEnd)
	config := id.Client()
	config.ServerName = "localhost"
	exampletest.WantEcho(t, tls.Client(exampletest.Dial(t, addr), config), 4<<20)
}

func TestServesOpenSSL(t *testing.T) {
	for _, version := range []string{"-tls1_2", "-tls1_3"} {
		addr, certFile, _ := startWithTLS(t, func(conn *net.TCPConn) {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			_, _ = io.WriteString(conn, strings.ToUpper(line))
		})
		cmd := exampletest.Tool(t, "openssl", "s_client", "-connect", addr, version, "-quiet", "-CAfile", certFile, "-verify_return_error")
		cmd.Stdin, cmd.Stderr = strings.NewReader("hello\n"), t.Output()
		if out, err := cmd.Output(); err != nil || string(out) != "HELLO\n" {
			t.Errorf("with %s got %q and %v, want the upstream's reply and a clean end", version, out, err)
		}
	}
}

func TestRefusesBadFlags(t *testing.T) {
	for flags, want := range map[string]string{"-to localhost": "missing port", "-cert cert.pem": "both -cert and -key"} {
		out, err := exampletest.Command(t, strings.Fields(flags)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("with %s got %q and %v, want a failure that says %q", flags, out, err, want)
		}
	}
}
