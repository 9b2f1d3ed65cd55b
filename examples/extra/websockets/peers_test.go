package websockets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evws"
)

const (
	subprotocol = "echo"
	closeCode   = 4321
	closeReason = "fini ✓"
)

// A peer is another library's connection. It writes a message in two parts, which makes fragments.
type peer struct {
	writer      func(evws.Kind) (io.WriteCloser, error)
	read        func() (evws.Kind, []byte, error)
	close       func()
	subprotocol string
	extensions  string // as the server answered; only a client knows
}

type library struct {
	dial     func(ctx context.Context, url string) (*peer, error)
	accept   func(http.ResponseWriter, *http.Request) (*peer, error)
	compress bool
}

func withGorilla(compress bool) library {
	wrap := func(c *gorilla.Conn) *peer {
		return &peer{
			writer: func(kind evws.Kind) (io.WriteCloser, error) { return c.NextWriter(int(kind)) },
			read: func() (evws.Kind, []byte, error) {
				kind, p, err := c.ReadMessage()
				return evws.Kind(kind), p, err
			},
			close: func() {
				_ = c.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(closeCode, closeReason))
				c.Close()
			},
			subprotocol: c.Subprotocol(),
		}
	}
	return library{func(ctx context.Context, url string) (*peer, error) {
		dialer := gorilla.Dialer{EnableCompression: compress, Subprotocols: []string{subprotocol}}
		c, response, err := dialer.DialContext(ctx, url, nil) //nolint:bodyclose // an upgrade has none
		if err != nil {
			return nil, err
		}
		p := wrap(c)
		p.extensions = response.Header.Get("Sec-WebSocket-Extensions")
		return p, nil
	}, func(w http.ResponseWriter, r *http.Request) (*peer, error) {
		c, err := (&gorilla.Upgrader{EnableCompression: compress, Subprotocols: []string{subprotocol}}).Upgrade(w, r, nil)
		if err != nil {
			return nil, err
		}
		return wrap(c), nil
	}, compress}
}

func withCoder(mode coder.CompressionMode) library {
	wrap := func(ctx context.Context, c *coder.Conn) *peer {
		c.SetReadLimit(-1)
		return &peer{
			writer: func(kind evws.Kind) (io.WriteCloser, error) { return c.Writer(ctx, coder.MessageType(kind)) },
			read: func() (evws.Kind, []byte, error) {
				kind, p, err := c.Read(ctx)
				return evws.Kind(kind), p, err
			},
			close:       func() { c.Close(closeCode, closeReason) },
			subprotocol: c.Subprotocol(),
		}
	}
	return library{func(ctx context.Context, url string) (*peer, error) {
		c, response, err := coder.Dial(ctx, url, &coder.DialOptions{CompressionMode: mode, Subprotocols: []string{subprotocol}}) //nolint:bodyclose // an upgrade has none
		if err != nil {
			return nil, err
		}
		p := wrap(ctx, c)
		p.extensions = response.Header.Get("Sec-WebSocket-Extensions")
		return p, nil
	}, func(w http.ResponseWriter, r *http.Request) (*peer, error) {
		c, err := coder.Accept(w, r, &coder.AcceptOptions{CompressionMode: mode, Subprotocols: []string{subprotocol}})
		if err != nil {
			return nil, err
		}
		return wrap(r.Context(), c), nil
	}, mode != coder.CompressionDisabled}
}

// converse checks that the other end echoes, and then closes.
func (p *peer) converse() error {
	defer p.close()
	if p.subprotocol != subprotocol {
		return fmt.Errorf("the subprotocol is %q", p.subprotocol)
	}
	for _, repeats := range []int{0, 1, 12, 100, 100, 7000, 100000, 100} {
		for _, kind := range []evws.Kind{evws.Text, evws.Binary} {
			want := []byte(strings.Repeat(fmt.Sprint("é€", repeats, "😀"), repeats))
			w, err := p.writer(kind)
			if err != nil {
				return err
			}
			_, first := w.Write(want[:len(want)/3])
			_, second := w.Write(want[len(want)/3:])
			if err := errors.Join(first, second, w.Close()); err != nil {
				return err
			}
			if gotKind, got, err := p.read(); err != nil || gotKind != kind || !slices.Equal(got, want) {
				return fmt.Errorf("sent %d bytes of %v, and got %d of %v and %w", len(want), kind, len(got), gotKind, err)
			}
		}
	}
	return nil
}

// A role starts an evws connection on l, to be given to serve, and has the library converse with it.
type role func(t *testing.T, l *evloop.Loop, lib library, serve func(*evws.Conn), outcome chan<- error)

var options = &evws.Options{Compression: true, Subprotocols: []string{"other", subprotocol}}

func asServer(t *testing.T, l *evloop.Loop, lib library, serve func(*evws.Conn), outcome chan<- error) {
	var ln *evloop.Listener
	server := evhttp.NewServer(l, evws.Handler(l, options, func(c *evws.Conn, _ *http.Request) {
		ln.Close()
		serve(c)
	}), nil)
	ln, err := l.Listen("tcp", "127.0.0.1:0", server.Accept)
	if err != nil {
		t.Fatal(err)
	}
	url := "ws://" + ln.Addr().String()
	go func() {
		p, err := lib.dial(t.Context(), url)
		if err == nil {
			if (p.extensions != "") != lib.compress {
				t.Errorf("the extensions are %q", p.extensions)
			}
			err = p.converse()
		}
		outcome <- err
	}()
}

func asClient(t *testing.T, l *evloop.Loop, lib library, serve func(*evws.Conn), outcome chan<- error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p, err := lib.accept(w, r)
		if err == nil {
			err = p.converse()
		}
		outcome <- err
	}))
	t.Cleanup(server.Close)
	evws.Dial(t.Context(), l, server.URL, options, func(c *evws.Conn, err error) {
		if err != nil {
			t.Fatal(err)
		}
		serve(c)
	})
}

func TestEchoAndClose(t *testing.T) {
	for name, lib := range map[string]library{
		"gorilla":                      withGorilla(false),
		"gorilla, compressed":          withGorilla(true),
		"coder":                        withCoder(coder.CompressionDisabled),
		"coder, compressed":            withCoder(coder.CompressionNoContextTakeover),
		"coder, with context takeover": withCoder(coder.CompressionContextTakeover),
	} {
		t.Run("server for "+name, func(t *testing.T) { testEchoAndClose(t, asServer, lib) })
		t.Run("client of "+name, func(t *testing.T) { testEchoAndClose(t, asClient, lib) })
	}
}

func testEchoAndClose(t *testing.T, start role, lib library) {
	l, err := evloop.New(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	var closed error
	outcome := make(chan error, 1)
	start(t, l, lib, func(c *evws.Conn) {
		c.OnMessage(func(kind evws.Kind, p []byte) { _ = c.Send(kind, p) })
		c.OnClose(func(err error) { closed = err })
	}, outcome)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if err := l.Run(ctx); err != nil {
		t.Fatal(err)
	}
	if err := <-outcome; err != nil {
		t.Error(err)
	}
	want := evws.CloseError{Code: closeCode, Reason: closeReason, Remote: true}
	if got, ok := errors.AsType[*evws.CloseError](closed); !ok || *got != want {
		t.Errorf("closed with %v", closed)
	}
}
