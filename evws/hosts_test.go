package evws_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evws"
	"github.com/evloop/evloop/internal/testcert"
)

// A host is a kind of server for a Handler on l. A nil config means no TLS.
type host func(t *testing.T, l *background, h http.Handler, config *tls.Config) (address string)

var quiet = &evloop.Options{Logger: slog.New(slog.DiscardHandler)}

func onNetHTTP(t *testing.T, _ *background, h http.Handler, config *tls.Config) string {
	ln := listen(t)
	if config != nil {
		ln = tls.NewListener(ln, config)
	}
	return serveStd(t, ln, h)
}

func onEvHTTP(onLoop, sameLoop bool) host {
	return func(t *testing.T, l *background, h http.Handler, config *tls.Config) string {
		if !sameLoop {
			l = runLoop(t, quiet)
		}
		var ln *evloop.Listener
		var err error
		l.do(func() {
			server := evhttp.NewServer(l.Loop, h, &evhttp.Options{OnLoop: onLoop})
			if config == nil {
				ln, err = l.Listen("tcp", "127.0.0.1:0", server.Accept)
			} else {
				ln, err = l.ListenTLS("tcp", "127.0.0.1:0", config, server.Accept)
			}
		})
		must(t, err)
		return ln.Addr().String()
	}
}

// hijackOnly is the kind of wrapper that was written before there was Unwrap.
type hijackOnly struct{ http.ResponseWriter }

func (w hijackOnly) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return w.ResponseWriter.(http.Hijacker).Hijack()
}

func wrapped(serve host) host {
	return func(t *testing.T, l *background, h http.Handler, config *tls.Config) string {
		return serve(t, l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(hijackOnly{w}, r) }), config)
	}
}

func eachHost(t *testing.T, test func(*testing.T, host)) {
	t.Run("net/http", func(t *testing.T) { test(t, onNetHTTP) })
	for i := range 4 {
		onLoop, sameLoop := i&1 != 0, i&2 != 0
		name := fmt.Sprintf("evhttp,OnLoop=%v,sameLoop=%v", onLoop, sameLoop)
		t.Run(name, func(t *testing.T) { test(t, onEvHTTP(onLoop, sameLoop)) })
		t.Run(name+",wrapped", func(t *testing.T) { test(t, wrapped(onEvHTTP(onLoop, sameLoop))) })
	}
}

func TestHandlerUnderEachHost(t *testing.T) {
	identity := testcert.New("server")
	eachHost(t, func(t *testing.T, serve host) {
		for _, config := range []*tls.Config{nil, identity.Server()} {
			l, closed := startLoop(t, nil), make(chan error, 1)
			mux := http.NewServeMux()
			mux.Handle("GET /{name}", evws.Handler(l.Loop, nil, func(c *evws.Conn, r *http.Request) {
				if _, onLoop := l.Caller(); !onLoop || r.Context().Err() != nil || (r.TLS == nil) != (config == nil) {
					t.Errorf("on the loop: %v; the context has %v; TLS is %v", onLoop, r.Context().Err(), r.TLS)
				}
				_ = c.Send(evws.Text, []byte(r.PathValue("name")))
				echo(c)
				c.OnClose(func(err error) { closed <- err })
			}))
			conn, err := net.Dial("tcp", serve(t, l, mux, config))
			must(t, err)
			if config != nil {
				client := identity.Client()
				client.ServerName = "localhost"
				conn = tls.Client(conn, client)
			}
			w := newWire(t, conn, true)
			if got, _ := w.roundTrip(upgradeRequest("") + string(w.frame(fin|opText, "eager"))); got != http.StatusSwitchingProtocols {
				t.Fatalf("the status is %d", got)
			}
			w.want(fin|opText, "room")
			w.want(fin|opText, "eager")
			w.send(fin|opBinary, noise(300<<10))
			w.want(fin|opBinary, noise(300<<10))
			l.Shutdown(patience)
			w.wantClose(1001)
			w.send(fin|opClose, "")
			w.wantEnd()
			_ = wantCode(t, await(t, closed), evws.StatusGoingAway)
			must(t, await(t, l.ended))
		}
	})
}

func TestPanicInOnOpenCostsOneConnection(t *testing.T) {
	eachHost(t, func(t *testing.T, serve host) {
		l, closed := startLoop(t, quiet), make(chan error, 1)
		address := serve(t, l, evws.Handler(l.Loop, nil, func(c *evws.Conn, r *http.Request) {
			c.OnClose(func(err error) { closed <- err })
			if r.Header.Get("X-Panic") != "" {
				panic("in onOpen")
			}
		}), nil)
		dialWire(t, address).put([]byte(upgradeRequest("X-Panic: 1\r\n")))
		_ = wantCode(t, await(t, closed), evws.StatusAbnormal)
		dialWire(t, address).upgrade("")
	})
}

func TestRequestIsNotKept(t *testing.T) {
	eachHost(t, func(t *testing.T, serve host) {
		l, requests := startLoop(t, nil), make(chan weak.Pointer[string], 1)
		address := serve(t, l, evws.Handler(l.Loop, nil, func(_ *evws.Conn, r *http.Request) {
			requests <- weak.Make(&r.Header["Upgrade"][0])
		}), nil)
		dialWire(t, address).upgrade("")
		field := await(t, requests)
		for deadline := time.Now().Add(patience / 4); field.Value() != nil; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatal("the request's header is still in memory")
			}
			runtime.Gosched()
		}
	})
}

func TestDialOverTLSWithAConfigForHTTP2(t *testing.T) {
	identity, l, agreed := testcert.New("server"), startLoop(t, quiet), make(chan string, 1)
	server, client := identity.Server(), identity.Client()
	server.NextProtos, client.NextProtos = []string{"h2", "http/1.1"}, []string{"h2", "http/1.1"}
	opts := &evws.Options{TLSConfig: client, Compression: true, Subprotocols: []string{"v1"}}
	url := "wss://" + onEvHTTP(true, true)(t, l, evws.Handler(l.Loop, opts, func(c *evws.Conn, _ *http.Request) {
		collect(c, agreed)
		_ = c.Send(evws.Text, []byte(c.Subprotocol()+prose(1000)))
	}), server)
	must(t, await(t, dial(context.Background(), l, url, opts)))
	wantMessages(t, agreed, "v1"+prose(1000))
	if await(t, dial(context.Background(), l, url, nil)) == nil {
		t.Error("an unknown certificate was trusted")
	}
}
