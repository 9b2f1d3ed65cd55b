package evws_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws"
	"github.com/evloop/evloop/internal/testos"
)

// patience bounds every wait, so that a fault is a failure and not a hang.
const patience = 20 * time.Second

// A frame's first byte, for a peer that shares no code with the package.
const (
	fin  = 0x80
	rsv1 = 0x40

	opMore   = 0
	opText   = 1
	opBinary = 2
	opClose  = 8
	opPing   = 9
	opPong   = 10
)

const (
	sampleKey    = "dGhlIHNhbXBsZSBub25jZQ=="
	sampleAccept = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" // from the RFC
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

func wantIs(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantCode(t testing.TB, err error, code int) *evws.CloseError {
	t.Helper()
	status, ok := errors.AsType[*evws.CloseError](err)
	if !ok || status.Code != code {
		t.Fatalf("closed with %v, want code %d", err, code)
	}
	return status
}

// background is a loop that runs until the test ends, or until it is shut down.
type background struct {
	*evloop.Loop
	t     testing.TB
	ended chan error
}

// checkLeaks must come before anything else that the test cleans up.
func checkLeaks(t testing.TB) {
	listen(t).Close() // the runtime opens its poller for good
	before, goroutines := testos.OpenDescriptors(t), goleak.IgnoreCurrent()
	t.Cleanup(func() {
		goleak.VerifyNone(t, goroutines, goleak.IgnoreAnyFunction("runtime.handleEvent")) // the latter is how js/wasm waits
		if after := testos.OpenDescriptors(t); after > before {
			t.Errorf("%d descriptors leaked", after-before)
		}
	})
}

func startLoop(t testing.TB, opts *evloop.Options) *background {
	t.Helper()
	checkLeaks(t)
	return runLoop(t, opts)
}

// runLoop is startLoop for a test's second loop.
func runLoop(t testing.TB, opts *evloop.Options) *background {
	t.Helper()
	l, err := evloop.New(opts)
	must(t, err)
	l.Hold()
	b := &background{l, t, make(chan error, 1)}
	go func() {
		b.ended <- l.Run(context.Background())
		close(b.ended)
	}()
	t.Cleanup(func() {
		l.Stop()
		must(t, await(t, b.ended))
		_ = l.Close() // tests leave output behind on purpose
	})
	return b
}

func (b *background) do(fn func()) {
	b.t.Helper()
	must(b.t, b.Call(context.Background(), fn))
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

// serveStd serves h with net/http.
func serveStd(t testing.TB, ln net.Listener, h http.Handler) (address string) {
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(ln) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { server.Close() })
	return ln.Addr().String()
}

func echo(c *evws.Conn) {
	c.OnMessage(func(kind evws.Kind, p []byte) { _ = c.Send(kind, p) })
}

// wire is a peer that reads and writes frames by hand.
type wire struct {
	net.Conn
	t      testing.TB
	in     *bufio.Reader
	client bool
}

func newWire(t testing.TB, conn net.Conn, client bool) *wire {
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return &wire{conn, t, bufio.NewReader(conn), client}
}

func dialWire(t testing.TB, address string) *wire {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	must(t, err)
	return newWire(t, conn, true)
}

// upgradeRequest ends with fields, each of which has its line break.
func upgradeRequest(fields string) string {
	return "GET /room HTTP/1.1\r\nHost: chat.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + sampleKey + "\r\n" + fields + "\r\n"
}

func (w *wire) roundTrip(request string) (status int, header http.Header) {
	w.t.Helper()
	w.put([]byte(request))
	response, err := http.ReadResponse(w.in, nil)
	must(w.t, err)
	defer response.Body.Close()
	return response.StatusCode, response.Header
}

func (w *wire) upgrade(fields string) http.Header {
	w.t.Helper()
	status, header := w.roundTrip(upgradeRequest(fields))
	if status != http.StatusSwitchingProtocols || header.Get("Sec-WebSocket-Accept") != sampleAccept {
		w.t.Fatalf("got status %d and %v", status, header)
	}
	return header
}

// acceptWire reads a client's request, and returns the start of a response that agrees.
func acceptWire(t testing.TB, ln net.Listener) (w *wire, r *http.Request, response string) {
	t.Helper()
	conn, err := ln.Accept()
	must(t, err)
	w = newWire(t, conn, false)
	r, err = http.ReadRequest(w.in)
	must(t, err)
	sum := sha1.Sum([]byte(r.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return w, r, "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Accept: " +
		base64.StdEncoding.EncodeToString(sum[:]) + "\r\n"
}

func (w *wire) put(p []byte) {
	w.t.Helper()
	_, err := w.Write(p)
	must(w.t, err)
}

// header claims a payload of n bytes.
func (w *wire) header(first byte, n uint64) []byte {
	var p []byte
	switch {
	case n < 126:
		p = []byte{first, byte(n)}
	case n < 1<<16:
		p = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(n))
	default:
		p = binary.BigEndian.AppendUint64([]byte{first, 127}, n)
	}
	if w.client {
		p[1] |= 0x80
		p = append(p, 0x12, 0x34, 0x56, 0x78)
	}
	return p
}

func (w *wire) frame(first byte, payload string) []byte {
	header := w.header(first, uint64(len(payload)))
	p := append(header, payload...)
	if w.client {
		xor(p[len(header):], header[len(header)-4:])
	}
	return p
}

func xor(p, key []byte) {
	for i := range p {
		p[i] ^= key[i%4]
	}
}

func (w *wire) send(first byte, payload string) {
	w.t.Helper()
	w.put(w.frame(first, payload))
}

func (w *wire) take(n int) []byte {
	w.t.Helper()
	p := make([]byte, n)
	_, err := io.ReadFull(w.in, p)
	must(w.t, err)
	return p
}

func (w *wire) next() (first byte, payload string) {
	w.t.Helper()
	header := w.take(2)
	n := int(header[1] & 0x7f)
	switch n {
	case 126:
		n = int(binary.BigEndian.Uint16(w.take(2)))
	case 127:
		n = int(binary.BigEndian.Uint64(w.take(8)))
	}
	if masked := header[1]&0x80 != 0; masked == w.client {
		w.t.Fatalf("a frame's mask bit is %v", masked)
	}
	if w.client {
		return header[0], string(w.take(n))
	}
	key, p := w.take(4), w.take(n)
	xor(p, key)
	return header[0], string(p)
}

func (w *wire) want(first byte, payload string) {
	w.t.Helper()
	if gotFirst, got := w.next(); gotFirst != first || got != payload {
		w.t.Fatalf("got frame %#x with %d bytes %.40q, want %#x with %d bytes %.40q", gotFirst, len(got), got, first, len(payload), payload)
	}
}

func (w *wire) wantClose(code int) {
	w.t.Helper()
	if first, payload := w.next(); first != fin|opClose || len(payload) < 2 || payload[:2] != status(code, "") {
		w.t.Fatalf("got frame %#x with %.40q, want close code %d", first, payload, code)
	}
}

// wantEnd checks that nothing follows. A server ends the stream first.
func (w *wire) wantEnd() {
	w.t.Helper()
	if !w.client {
		must(w.t, w.Conn.(*net.TCPConn).CloseWrite())
	}
	if rest, err := io.ReadAll(w.in); len(rest) > 0 || err != nil {
		w.t.Fatalf("got %.40q and %v, want the end", rest, err)
	}
	w.Close()
}

func status(code int, reason string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(code))) + reason
}

// pair is a Conn and its peer.
type pair struct {
	*wire
	conn   *evws.Conn
	closed chan error
	answer http.Header // of a server
}

// A role opens a Conn as a server or as a client. The peer offers, or answers with, extension.
type role func(t *testing.T, l *background, opts *evws.Options, extension string, setup func(*evws.Conn)) *pair

func eachRole(t *testing.T, test func(*testing.T, role)) {
	t.Run("server", func(t *testing.T) { test(t, asServer) })
	t.Run("client", func(t *testing.T) { test(t, asClient) })
}

func newPair(extension string, setup func(*evws.Conn)) (p *pair, fields string, opened chan *evws.Conn, onOpen func(*evws.Conn)) {
	p, opened = &pair{closed: make(chan error, 2)}, make(chan *evws.Conn, 1)
	if extension != "" {
		fields = fmt.Sprintf("Sec-WebSocket-Extensions: %s\r\n", extension)
	}
	return p, fields, opened, func(c *evws.Conn) {
		c.OnClose(func(err error) { p.closed <- err })
		opened <- c
		if setup != nil {
			setup(c)
		}
	}
}

func asServer(t *testing.T, l *background, opts *evws.Options, extension string, setup func(*evws.Conn)) *pair {
	t.Helper()
	p, fields, opened, onOpen := newPair(extension, setup)
	h := evws.Handler(l.Loop, opts, func(c *evws.Conn, _ *http.Request) { onOpen(c) })
	p.wire = dialWire(t, serveStd(t, listen(t), h))
	p.answer = p.upgrade(fields)
	p.conn = await(t, opened)
	return p
}

func asClient(t *testing.T, l *background, opts *evws.Options, extension string, setup func(*evws.Conn)) *pair {
	t.Helper()
	p, fields, opened, onOpen := newPair(extension, setup)
	ln := listen(t)
	l.do(func() {
		evws.Dial(context.Background(), l.Loop, "ws://"+ln.Addr().String(), opts, func(c *evws.Conn, err error) {
			if err != nil {
				t.Error(err)
				return
			}
			onOpen(c)
		})
	})
	var response string
	p.wire, _, response = acceptWire(t, ln)
	p.put([]byte(response + fields + "\r\n"))
	p.conn = await(t, opened)
	return p
}

// closeNormally checks that the connection is still sound.
func (p *pair) closeNormally() {
	p.t.Helper()
	p.send(fin|opClose, status(1000, ""))
	p.wantClose(1000)
	p.wantEnd()
	must(p.t, await(p.t, p.closed))
}

// wantRefusal checks that the Conn fails the connection, with nothing more from the peer.
func (p *pair) wantRefusal(code int) {
	p.t.Helper()
	p.wantClose(code)
	p.wantEnd()
	if wantCode(p.t, await(p.t, p.closed), code).Remote {
		p.t.Error("the code is said to be the peer's")
	}
}

// prose returns n bytes of text that compresses, with matches at many distances.
func prose(n int) string {
	var b bytes.Buffer
	for i := 0; b.Len() < n; i++ {
		fmt.Fprintf(&b, "line %d of %d; ", i*i%977, i%13)
	}
	return b.String()[:n]
}
