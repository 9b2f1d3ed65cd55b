package detach

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"golang.org/x/net/nettest"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testcert"
)

var identity = testcert.New("server")

// gate is a loop's listener, whose streams are detached once their first bytes have come.
type gate struct {
	loop   *evloop.Loop
	addr   net.Addr
	secure bool
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func eachGate(t *testing.T, test func(*testing.T, *gate)) {
	for name, secure := range map[string]bool{"plain": false, "TLS": true} {
		t.Run(name, func(t *testing.T) { test(t, newGate(t, secure)) })
	}
}

func newGate(t *testing.T, secure bool) *gate {
	loop, err := evloop.New(nil)
	must(t, err)
	g := &gate{loop: loop, secure: secure, conns: make(chan net.Conn, 1)}
	g.closed, g.close = context.WithCancel(t.Context())
	accept := func(s *evloop.Stream) {
		s.OnData(func([]byte) int {
			s.Detach(t.Context(), func(conn net.Conn, err error) {
				if err != nil {
					t.Error(err)
				}
				g.conns <- conn
			})
			return 0
		})
	}
	var ln *evloop.Listener
	if secure {
		ln, err = loop.ListenTLS("tcp", "127.0.0.1:0", identity.Server(), accept)
	} else {
		ln, err = loop.Listen("tcp", "127.0.0.1:0", accept)
	}
	must(t, err)
	g.addr = ln.Addr()
	ended := make(chan error)
	go func() { ended <- errors.Join(loop.Run(context.Background()), loop.Close()) }()
	t.Cleanup(func() {
		loop.Stop()
		must(t, <-ended)
	})
	return g
}

func (g *gate) Addr() net.Addr { return g.addr }
func (g *gate) Close() error   { g.close(); return nil }

func (g *gate) Accept() (net.Conn, error) {
	select {
	case conn := <-g.conns:
		return conn, nil
	case <-g.closed.Done():
		return nil, net.ErrClosed
	}
}

// dial connects on the loop, and detaches.
func (g *gate) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	finished := make(chan struct{})
	detached := func(c net.Conn, detachErr error) {
		conn, err = c, detachErr
		close(finished)
	}
	connected := func(s *evloop.Stream, err error) {
		if err != nil {
			detached(nil, err)
			return
		}
		s.Detach(ctx, detached)
	}
	if err := g.loop.Post(func() {
		if g.secure {
			g.loop.DialTLS(ctx, "tcp", g.addr.String(), identity.Client(), connected)
		} else {
			g.loop.Dial(ctx, "tcp", g.addr.String(), connected)
		}
	}); err != nil {
		return nil, err
	}
	<-finished
	return conn, err
}

func (g *gate) serve(t *testing.T, h http.HandlerFunc) *http.Client {
	server := &http.Server{Handler: h}
	go func() { _ = server.Serve(g) }() // it ends with ErrServerClosed
	t.Cleanup(func() { must(t, server.Close()) })
	return &http.Client{Transport: &http.Transport{DialContext: g.dial, DisableKeepAlives: true}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConnectionKeepsTheRulesOfPackageNet(t *testing.T) {
	eachGate(t, func(t *testing.T, g *gate) {
		nettest.TestConn(t, func() (accepted, dialled net.Conn, stop func(), err error) {
			if dialled, err = g.dial(t.Context(), "", ""); err != nil {
				return nil, nil, nil, err
			}
			_, err = dialled.Write([]byte{0})
			accepted = <-g.conns
			_, readErr := accepted.Read(make([]byte, 1))
			return accepted, dialled, func() { _, _ = accepted.Close(), dialled.Close() }, errors.Join(err, readErr)
		})
	})
}

func TestHTTPServerAndClient(t *testing.T) {
	eachGate(t, func(t *testing.T, g *gate) {
		client := g.serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.TLS != nil {
				_, _ = io.WriteString(w, tls.VersionName(r.TLS.Version))
			}
		})
		reply, err := client.Get("http://localhost/")
		must(t, err)
		defer reply.Body.Close()
		if body, err := io.ReadAll(reply.Body); err != nil || (string(body) == "TLS 1.3") != g.secure {
			t.Errorf("got %q, %v", body, err)
		}
	})
}

func TestGorillaServesCoder(t *testing.T) {
	eachGate(t, func(t *testing.T, g *gate) {
		client := g.serve(t, func(w http.ResponseWriter, r *http.Request) {
			ws, err := new(gorilla.Upgrader).Upgrade(w, r, nil)
			if err != nil {
				return
			}
			defer ws.Close()
			for kind, p, err := ws.ReadMessage(); err == nil; kind, p, err = ws.ReadMessage() {
				_ = ws.WriteMessage(kind, p) // the client misses its echo
			}
		})
		ws, _, err := coder.Dial(t.Context(), "ws://localhost/", &coder.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial does
		must(t, err)
		must(t, ws.Write(t.Context(), coder.MessageText, []byte("hello")))
		if _, p, err := ws.Read(t.Context()); string(p) != "hello" {
			t.Errorf("got %q, %v", p, err)
		}
		must(t, ws.Close(coder.StatusNormalClosure, ""))
	})
}

func TestCoderServesGorilla(t *testing.T) {
	eachGate(t, func(t *testing.T, g *gate) {
		g.serve(t, func(w http.ResponseWriter, r *http.Request) {
			ws, err := coder.Accept(w, r, nil)
			if err != nil {
				return
			}
			defer ws.CloseNow() //nolint:errcheck // the client has gone
			if kind, p, err := ws.Read(t.Context()); err == nil {
				_ = ws.Write(t.Context(), kind, p) // the client misses its echo
			}
		})
		ws, _, err := (&gorilla.Dialer{NetDialContext: g.dial}).Dial("ws://localhost/", nil) //nolint:bodyclose // it has none
		must(t, err)
		defer ws.Close()
		must(t, ws.WriteMessage(gorilla.TextMessage, []byte("hello")))
		if _, p, err := ws.ReadMessage(); string(p) != "hello" {
			t.Errorf("got %q, %v", p, err)
		}
	})
}
