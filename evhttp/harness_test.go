package evhttp_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testos"
)

// patience bounds waits that end at once unless something is broken.
const patience = 20 * time.Second

func TestMain(m *testing.M) {
	// The net/http server that tests compare with sleeps, after some replies, for longer than goleak waits.
	lingering := goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait")
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("runtime.handleEvent"), lingering)
}

// A site is a server on a running loop, which the test's end closes.
type site struct {
	t      *testing.T
	loop   *evloop.Loop
	server *evhttp.Server
	addr   string
	log    syncBuffer
	ended  chan struct{}
	err    error // of Run
}

type syncBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

// inBothModes runs a test with handlers on goroutines, and on the loop.
func inBothModes(t *testing.T, test func(t *testing.T, opts evhttp.Options)) {
	t.Run("goroutines", func(t *testing.T) { test(t, evhttp.Options{}) })
	t.Run("OnLoop", func(t *testing.T) { test(t, evhttp.Options{OnLoop: true}) })
}

func serve(t *testing.T, opts evhttp.Options, h http.HandlerFunc) *site {
	return serveWith(t, evloop.Options{}, opts, nil, h)
}

func serveWith(t *testing.T, loopOpts evloop.Options, opts evhttp.Options, config *tls.Config, h http.HandlerFunc) *site {
	t.Helper()
	s := &site{t: t, ended: make(chan struct{})}
	checkDescriptors(t)
	var err error
	loopOpts.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	s.loop, err = evloop.New(&loopOpts)
	must(t, err)
	s.server = evhttp.NewServer(s.loop, h, &opts)
	var ln *evloop.Listener
	if config == nil {
		ln, err = s.loop.Listen("tcp", "127.0.0.1:0", s.server.Accept)
	} else {
		ln, err = s.loop.ListenTLS("tcp", "127.0.0.1:0", config, s.server.Accept)
	}
	must(t, err)
	s.addr = ln.Addr().String()
	go func() {
		defer close(s.ended)
		s.err = s.loop.Run(context.Background())
		_ = s.loop.Close() // it reports the output that a test left unread
	}()
	t.Cleanup(func() {
		s.loop.Stop()
		receive(t, s.ended)
	})
	return s
}

// checkDescriptors wants no more open at the test's end than now. Clients close theirs in the background.
func checkDescriptors(t *testing.T) {
	before := testos.OpenDescriptors(t)
	t.Cleanup(func() {
		for start := time.Now(); testos.OpenDescriptors(t) > before; time.Sleep(time.Millisecond) {
			if time.Since(start) > patience {
				t.Fatalf("%d descriptors are open, and %d were", testos.OpenDescriptors(t), before)
			}
		}
	})
}

func (s *site) onLoop(fn func()) {
	s.t.Helper()
	must(s.t, s.loop.Call(context.Background(), fn))
}

// settle returns once the loop has polled, and so has seen what was sent.
func (s *site) settle() {
	polled := make(chan struct{})
	s.onLoop(func() { s.loop.Immediate(func() { s.loop.Immediate(func() { close(polled) }) }) })
	receive(s.t, polled)
}

func (s *site) wantEnd() {
	s.t.Helper()
	receive(s.t, s.ended)
	must(s.t, s.err)
}

type client struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func (s *site) dial() *client {
	s.t.Helper()
	c, err := net.Dial("tcp", s.addr)
	must(s.t, err)
	return newClient(s.t, c)
}

func newClient(t *testing.T, c net.Conn) *client {
	t.Cleanup(func() { c.Close() })
	must(t, c.SetDeadline(time.Now().Add(patience)))
	return &client{t, c, bufio.NewReader(c)}
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: test\r\n\r\n" }

func post(path string, fields ...string) string {
	return "POST " + path + " HTTP/1.1\r\nHost: test\r\n" + strings.Join(fields, "\r\n") + "\r\n\r\n"
}

func (c *client) send(text string) *client {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
	return c
}

func (c *client) closeWrite() {
	c.t.Helper()
	must(c.t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

// reply is a response whose body has been read.
type reply struct {
	*http.Response
	text string
}

func (c *client) reply() reply {
	c.t.Helper()
	r, err := http.ReadResponse(c.in, nil)
	must(c.t, err)
	defer r.Body.Close()
	text, err := io.ReadAll(r.Body)
	must(c.t, err)
	return reply{r, string(text)}
}

func (c *client) want(status int, text string) reply {
	c.t.Helper()
	r := c.reply()
	if r.StatusCode != status || r.text != text {
		c.t.Fatalf("got %s %.200q, want %d %.200q", r.Status, r.text, status, text)
	}
	return r
}

// until reads up to and including marker.
func (c *client) until(marker string) string {
	c.t.Helper()
	var got []byte
	for !bytes.HasSuffix(got, []byte(marker)) {
		b, err := c.in.ReadByte()
		if err != nil {
			c.t.Fatalf("%v after %.300q, want %q", err, got, marker)
		}
		got = append(got, b)
	}
	return string(got)
}

func (c *client) wantEOF() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.in); err != nil || len(rest) > 0 {
		c.t.Fatalf("got %.200q and %v, want the end", rest, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func receive[T any](t *testing.T, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return v
}

// block waits for ch in the way that suits where r's handler runs.
func block(r *http.Request, ch <-chan struct{}) {
	t := evhttp.TaskOf(r)
	if t == nil {
		<-ch
		return
	}
	_ = t.Await(func(_ context.Context, done func(error)) {
		evloop.Receive(t.Loop(), ch, func(struct{}) {}).OnClose(done)
	})
}

func sayPath(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) }
