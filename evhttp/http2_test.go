package evhttp_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testcert"
)

var identity = testcert.New("server")

func clientConfig() *tls.Config {
	config := identity.Client()
	config.ServerName = "127.0.0.1"
	return config
}

// serveHTTP2 returns a site that offers both versions, and a client that prefers HTTP/2.
func serveHTTP2(t *testing.T, opts evhttp.Options, h http.HandlerFunc) (*site, *http.Client) {
	config := identity.Server()
	config.NextProtos = []string{"h2", "http/1.1"}
	c := newHTTPClient(t)
	c.Transport = &http.Transport{TLSClientConfig: clientConfig(), ForceAttemptHTTP2: true}
	return serveWith(t, evloop.Options{}, opts, config, h), c
}

// begin returns once the reply's header has come.
func begin(t *testing.T, c *http.Client, url string) io.ReadCloser {
	t.Helper()
	r, err := c.Get(url)
	must(t, err)
	t.Cleanup(func() { r.Body.Close() })
	return r.Body
}

func TestBothVersionsOverTLS(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		s, c2 := serveHTTP2(t, opts, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			switch r.URL.Path {
			case "/echo":
				echo(w, r)
			case "/panic":
				panic("oops")
			case "/empty":
				w.WriteHeader(http.StatusNoContent)
				_, err := io.WriteString(w, "x")
				wantError(t, err, http.ErrBodyNotAllowed)
			case "/deadline":
				wantError(t, control.SetWriteDeadline(time.Now().Add(patience)), nil)
				wantError(t, control.SetReadDeadline(time.Now().Add(time.Millisecond)), nil)
				_, err := io.ReadAll(r.Body)
				wantError(t, err, os.ErrDeadlineExceeded)
				w.Header().Set("Connection", "close")
			default:
				if r.ProtoMajor == 2 {
					wantError(t, evhttp.TakeStream(w, echoStream), http.ErrNotSupported)
				}
				w.Header().Set("Trailer", "Sum")
				fmt.Fprint(w, r.Proto, r.TLS.HandshakeComplete, evhttp.TaskOf(r) != nil, r.Context().Value(http.LocalAddrContextKey))
				w.Header().Set("Sum", "7")
			}
		})
		c1 := newHTTPClient(t)
		c1.Transport = &http.Transport{TLSClientConfig: clientConfig()}
		for i, c := range []*http.Client{c1, c2} {
			base := "https://" + s.addr
			if r, err := c.Get(base + "/panic"); err == nil {
				r.Body.Close()
				t.Errorf("a panic gave %s", r.Status)
			}
			got := fetch(t, c, "GET", base, nil)
			if want := fmt.Sprint([]string{"HTTP/1.1", "HTTP/2.0"}[i], true, opts.OnLoop, " "+s.addr); got.text != want || got.Trailer.Get("Sum") != "7" {
				t.Errorf("got %q and %v, want %q and a trailer", got.text, got.Trailer, want)
			}
			sent := randomBytes(3 << 20)
			if fetch(t, c, "POST", base+"/echo", bytes.NewReader(sent)).text != string(sent) {
				t.Error("the echo differs")
			}
			fetch(t, c, "GET", base+"/empty", nil)
			silent, feed := io.Pipe()
			fetch(t, c, "POST", base+"/deadline", silent)
			feed.Close()
		}
	})
}

func TestHTTP2ClientThatLeavesOrStalls(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		ended := make(chan error, 1)
		s, c := serveHTTP2(t, opts, func(w http.ResponseWriter, r *http.Request) {
			err := http.NewResponseController(w).Flush()
			switch r.URL.Path {
			case "/wait":
				block(r, r.Context().Done())
				ended <- r.Context().Err()
			case "/flood":
				for i := 0; i < 200 && err == nil; i++ {
					_, err = w.Write(make([]byte, 1<<20))
				}
				ended <- err
			}
		})
		begin(t, c, "https://"+s.addr+"/wait").Close()
		wantError(t, receive(t, ended), context.Canceled)
		stalled := begin(t, c, "https://"+s.addr+"/flood")
		fetch(t, c, "GET", "https://"+s.addr, nil)
		stalled.Close()
		if receive(t, ended) == nil {
			t.Error("the handler wrote everything to a client that read nothing")
		}
	})
}

func TestShutdownHoldsForHTTP2(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		for _, grace := range []time.Duration{patience, 0} {
			release := make(chan struct{})
			s, c := serveHTTP2(t, opts, func(w http.ResponseWriter, r *http.Request) {
				w.(http.Flusher).Flush()
				block(r, release)
				_, _ = io.WriteString(w, "whole")
			})
			s.onLoop(func() {
				if grace > 0 {
					s.loop.OnShutdown(func() { s.loop.AfterFunc(10*time.Millisecond, func() { close(release) }) })
				}
			})
			body := begin(t, c, "https://"+s.addr)
			s.loop.Shutdown(grace)
			text, err := io.ReadAll(body)
			receive(t, s.ended)
			if whole := strings.Contains(string(text), "whole"); whole != (grace > 0) || whole != (err == nil) || whole != (s.err == nil) {
				t.Errorf("with %v of grace the client got %q and %v, and Run %v", grace, text, err, s.err)
			}
			if grace == 0 {
				close(release)
			}
		}
	})
}

func TestHTTP2WriterFailsOnceItsTaskHasReturned(t *testing.T) {
	var kept http.ResponseWriter
	s, c := serveHTTP2(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, _ *http.Request) { kept = w })
	fetch(t, c, "GET", "https://"+s.addr, nil)
	s.onLoop(func() {
		if n, err := io.WriteString(kept, "late"); n != 0 || err == nil {
			t.Errorf("Write returned %d and %v", n, err)
		}
		if http.NewResponseController(kept).Flush() == nil {
			t.Error("Flush succeeded")
		}
	})
}
