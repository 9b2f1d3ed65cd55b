package evws_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws"
)

// dial returns the outcome, and leaves an echo on a connection that opens.
func dial(ctx context.Context, l *background, url string, opts *evws.Options) <-chan error {
	outcome := make(chan error, 2)
	l.do(func() {
		returned := false
		evws.Dial(ctx, l.Loop, url, opts, func(c *evws.Conn, err error) {
			if !returned || (c == nil) == (err == nil) {
				l.t.Errorf("done got %v and %v; Dial had returned: %v", c, err, returned)
			}
			if c != nil {
				echo(c)
			}
			outcome <- err
		})
		returned = true
	})
	return outcome
}

func TestDialsRequestAndAFrameBehindTheResponse(t *testing.T) {
	l, ln := startLoop(t, nil), listen(t)
	ctx, cancel := context.WithCancel(context.Background())
	opts := &evws.Options{Subprotocols: []string{"a", "b"}, Header: http.Header{"x-name": {"x\r\nX-Injected: 1"}, "Host": {"chat.test"}}}
	outcome := dial(ctx, l, "ws://me:secret@"+ln.Addr().String()+"/a b?q=1 2#part", opts)
	w, r, response := acceptWire(t, ln)
	user, password, _ := r.BasicAuth()
	if r.RequestURI != "/a%20b?q=1%202" || r.Host != "chat.test" || user != "me" || password != "secret" ||
		r.Header.Get("X-Name") != "x  X-Injected: 1" || r.Header.Get("Sec-WebSocket-Protocol") != "a, b" || r.Header.Get("Sec-WebSocket-Extensions") != "" {
		t.Errorf("got %s at %s with %v", r.RequestURI, r.Host, r.Header)
	}
	for _, b := range []byte("HTTP/1.1 103 Early Hints\n\n" + response + "Sec-WebSocket-Protocol: b\r\n") {
		w.put([]byte{b})
	}
	w.put(append([]byte("\r\n"), w.frame(fin|opText, "first")...))
	must(t, await(t, outcome))
	cancel() // it covers the opening only
	w.want(fin|opText, "first")
	w.send(fin|opText, "second")
	w.want(fin|opText, "second")
}

func TestDialRefusesABadResponse(t *testing.T) {
	l, ln := startLoop(t, nil), listen(t)
	adding := func(field string) func(string) string {
		return func(good string) string { return good + field + "\r\n\r\n" }
	}
	replacing := func(a, b string) func(string) string {
		return func(good string) string { return strings.Replace(good, a, b, 1) + "\r\n" }
	}
	const extensions = "Sec-WebSocket-Extensions: "
	for mention, spoil := range map[string]func(string) string{
		"401 Unauthorized": replacing("101 OK", "401 No\r\nWWW-Authenticate: Basic"),
		"did not switch":   replacing("websocket", "h2c"),
		"wrong Sec":        replacing("Accept: ", "Accept: x"),
		"not speak HTTP":   func(string) string { return "SSH-2.0\r\n" },
		"malformed":        adding("no colon"),
		"buffer is full":   adding("X: " + strings.Repeat("x", 64<<10)),
		"subprotocol":      adding("Sec-WebSocket-Protocol: x"),
		"unknown ext":      adding(extensions + "x"),
		"more than one":    adding(extensions + "permessage-deflate, permessage-deflate"),
		"lacks a value":    adding(extensions + "permessage-deflate; client_max_window_bits"),
		"invalid param":    adding(extensions + "permessage-deflate; server_max_window_bits=16"),
		"chose the ext":    adding(extensions + "permessage-deflate"),
	} {
		outcome := dial(context.Background(), l, "ws://"+ln.Addr().String(), &evws.Options{Compression: mention != "chose the ext"})
		w, _, response := acceptWire(t, ln)
		_, _ = io.WriteString(w, spoil(response)) // the client may leave before the end
		err := await(t, outcome)
		if err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want a mention of %q", err, mention)
		}
		if refusal, ok := errors.AsType[*evws.HandshakeError](err); ok && refusal.Header.Get("WWW-Authenticate") != "Basic" {
			t.Errorf("the refusal has %v", refusal.Header)
		}
	}
}

func TestDialIsCutShort(t *testing.T) {
	l, ln := startLoop(t, nil), listen(t)
	url := "ws://" + ln.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	outcome := dial(ctx, l, url, nil)
	w, _, _ := acceptWire(t, ln)
	cancel()
	wantIs(t, await(t, outcome), context.Canceled)
	if _, err := w.in.ReadByte(); err == nil {
		t.Error("the connection goes on")
	}
	wantIs(t, await(t, dial(ctx, l, url, nil)), context.Canceled)

	outcome = dial(context.Background(), l, url, nil)
	w, _, _ = acceptWire(t, ln)
	w.Close()
	wantIs(t, await(t, outcome), io.ErrUnexpectedEOF)

	wantIs(t, await(t, dial(context.Background(), l, url, &evws.Options{HandshakeTimeout: 20 * time.Millisecond})), context.DeadlineExceeded)
}

func TestLoopCloseEndsADial(t *testing.T) {
	checkLeaks(t)
	l, err := evloop.New(nil)
	must(t, err)
	var got error
	evws.Dial(context.Background(), l, "ws://"+listen(t).Addr().String(), nil, func(_ *evws.Conn, err error) { got = err })
	must(t, l.RunNoWait())
	_ = l.Close() // it may drop the request
	wantIs(t, got, evloop.ErrClosed)
}

func TestDialRefusesBadArguments(t *testing.T) {
	l := startLoop(t, nil)
	address := listen(t).Addr().String()
	for url, opts := range map[string]*evws.Options{
		"ftp://me:secret@" + address:            nil,
		"ws://me:secret@" + address + "/\r\nX:": nil,
		"ws:///path":                            nil,
		"ws://" + address + "/1":                {Header: http.Header{"sec-websocket-key": {"x"}}},
		"ws://" + address + "/2":                {Header: http.Header{"a\r\nb": {"x"}}},
		"ws://" + address + "/3":                {HandshakeTimeout: -1},
	} {
		err := await(t, dial(context.Background(), l, url, opts))
		if err == nil || strings.Contains(err.Error(), "secret") || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%q: got %v", url, err)
		}
	}
}
