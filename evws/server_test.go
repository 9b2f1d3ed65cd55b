package evws_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws"
)

func echoHandler(l *evloop.Loop, opts *evws.Options) http.Handler {
	return evws.Handler(l, opts, func(c *evws.Conn, _ *http.Request) { echo(c) })
}

func TestRequestsThatAreRefused(t *testing.T) {
	l := startLoop(t, nil)
	address := serveStd(t, listen(t), echoHandler(l.Loop, nil))
	good := upgradeRequest("")
	for request, want := range map[string]int{
		strings.Replace(good, "GET", "POST", 1):             405,
		strings.Replace(good, "HTTP/1.1", "HTTP/1.0", 1):    400,
		strings.Replace(good, ", Upgrade", "", 1):           426,
		strings.Replace(good, ": WebSocket", ": h2c", 1):    426,
		strings.Replace(good, "13", "8", 1):                 426,
		strings.Replace(good, sampleKey, "c2hvcnQ=", 1):     400,
		strings.Replace(good, "-Key", "-Other", 1):          400,
		upgradeRequest("Sec-WebSocket-Key: x\r\n"):          400,
		upgradeRequest("Content-Length: 1\r\n") + "x":       400,
		upgradeRequest("Origin: https://evil.test\r\n"):     403,
		upgradeRequest("Origin: http://chat.test:81\r\n"):   403,
		upgradeRequest("Origin: http://CHAT.test\r\n"):      101,
		upgradeRequest("Origin: https://chat.test:443\r\n"): 101,
	} {
		got, header := dialWire(t, address).roundTrip(request)
		if got != want || want == 426 && header.Get("Sec-WebSocket-Version") != "13" {
			t.Errorf("got %d and %v, want %d, for\n%s", got, header, want, request)
		}
	}
}

func TestSameOrigin(t *testing.T) {
	for origin, want := range map[string]bool{
		"https://chat.test": true, "http://chat.test": false, "null": false, "": false, "https://chat.test.evil.test": false,
		"https://chat.test@evil.test": false, "https://evil.test@chat.test": false, "https://chat.test:80": false, "%": false,
	} {
		r := &http.Request{Host: "chat.test", Header: http.Header{"Origin": {origin}}, TLS: new(tls.ConnectionState)}
		if got := evws.SameOrigin(r); got != want {
			t.Errorf("%q: got %v", origin, got)
		}
	}
}

func TestResponseHasTheSubprotocolAndTheWrappersFields(t *testing.T) {
	l := startLoop(t, nil)
	opts := &evws.Options{Subprotocols: []string{"v2", "v1"}, CheckOrigin: func(*http.Request) bool { return true }}
	address := serveStd(t, listen(t), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-User", "a\r\nX-Injected: 1")
		w.Header().Set("Content-Length", "5")
		w.Header().Set("Sec-WebSocket-Protocol", "other")
		evws.Handler(l.Loop, opts, func(c *evws.Conn, _ *http.Request) { _ = c.Send(evws.Text, []byte(c.Subprotocol())) }).ServeHTTP(w, r)
	}))
	for offer, want := range map[string]string{"v1, v2": "v2", "x\r\nSec-WebSocket-Protocol: v1": "v1", "V2": ""} {
		w := dialWire(t, address)
		h := w.upgrade("Origin: https://other.test\r\nSec-WebSocket-Protocol: " + offer + "\r\n")
		if h.Get("Sec-WebSocket-Protocol") != want || h.Get("X-User") != "a  X-Injected: 1" || h.Get("Content-Length") != "" {
			t.Errorf("%q got %v", offer, h)
		}
		w.want(fin|opText, want)
	}
}

func TestHandlerRepliesWhenItCannotUpgrade(t *testing.T) {
	checkLeaks(t)
	l, err := evloop.New(nil)
	must(t, err)
	must(t, l.Close())
	h := echoHandler(l, nil)
	if got, _ := dialWire(t, serveStd(t, listen(t), h)).roundTrip(upgradeRequest("")); got != http.StatusServiceUnavailable {
		t.Errorf("with a closed loop the status is %d", got)
	}
	hidden := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		if w.Code != http.StatusInternalServerError {
			t.Errorf("with no connection to take the status is %d", w.Code)
		}
	})
	dialWire(t, serveStd(t, listen(t), hidden)).roundTrip(upgradeRequest(""))
}

func TestInvalidOptions(t *testing.T) {
	l := startLoop(t, nil)
	for _, opts := range []*evws.Options{{MaxMessage: -1}, {Subprotocols: []string{"a\r\nb"}}, {Subprotocols: []string{"a", "a"}}} {
		err := l.Call(context.Background(), func() { echoHandler(l.Loop, opts) })
		if _, panicked := errors.AsType[*evloop.PanicError](err); !panicked {
			t.Errorf("Handler took %+v", opts)
		}
	}
}
