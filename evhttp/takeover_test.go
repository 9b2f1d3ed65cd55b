package evhttp_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

type wrapper struct{ http.ResponseWriter }

func (w wrapper) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func echoStream(s *evloop.Stream) {
	s.OnData(func(p []byte) int {
		_, _ = s.Write(p)
		return len(p)
	})
	s.OnEnd(func([]byte) {
		_, _ = io.WriteString(s, "end")
		s.Close()
	})
}

// takers are the ways to take over a connection. Each echoes, and then says "end".
var takers = map[string]func(http.ResponseWriter, *http.Request) error{
	"TakeStream": func(w http.ResponseWriter, _ *http.Request) error { return evhttp.TakeStream(w, echoStream) },
	"TakeStream in a callback": func(w http.ResponseWriter, r *http.Request) (err error) {
		task := evhttp.TaskOf(r)
		if task == nil {
			return evhttp.TakeStream(w, echoStream)
		}
		done := make(chan struct{})
		task.Loop().Immediate(func() {
			defer close(done)
			err = evhttp.TakeStream(w, echoStream)
		})
		block(r, done)
		return err
	},
	"Hijack": func(w http.ResponseWriter, _ *http.Request) error {
		c, buffered, err := http.NewResponseController(w).Hijack()
		if err == nil {
			go echoConn(c, buffered)
		}
		return err
	},
}

func echoConn(c net.Conn, in io.Reader) {
	defer c.Close()
	_, _ = io.Copy(c, in)
	_, _ = io.WriteString(c, "end")
	_ = c.(interface{ CloseWrite() error }).CloseWrite()
}

func TestTakingOverLosesNoInput(t *testing.T) {
	early := get("/not-a-request") + strings.Repeat("early ", 1000)
	for name, take := range takers {
		for _, config := range []*tls.Config{nil, identity.Server()} {
			t.Run(name, func(t *testing.T) {
				inBothModes(t, func(t *testing.T, opts evhttp.Options) {
					returned := make(chan struct{}, 2)
					s := serveWith(t, evloop.Options{}, opts, config, func(w http.ResponseWriter, r *http.Request) {
						if r.URL.Path == "/plain" {
							return
						}
						defer func() { returned <- struct{}{} }()
						if r.URL.Path == "/after-end" {
							block(r, r.Context().Done())
						}
						w.WriteHeader(http.StatusSwitchingProtocols)
						wantError(t, take(wrapper{w}, r), nil)
						wantError(t, take(w, r), http.ErrHijacked)
						_, err := io.WriteString(w, "stray")
						wantError(t, err, http.ErrHijacked)
					})
					for _, path := range []string{"/", "/after-end"} {
						c := s.dial()
						if config != nil {
							c = newClient(t, tls.Client(c.Conn, clientConfig()))
						}
						c.send(get("/plain")+get(path)+early).want(200, "")
						if path == "/" {
							receive(t, returned)
						}
						c.send("late").closeWrite()
						c.want(101, "")
						if got, err := io.ReadAll(c.in); string(got) != early+"lateend" || err != nil {
							t.Errorf("%s: got %d bytes, %.30q, and %v", path, len(got), got, err)
						}
					}
				})
			})
		}
	}
}

func TestHijackedConnSuspendsATask(t *testing.T) {
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/other" {
			return
		}
		_, _ = r.Body.Read(make([]byte, 2))
		c, buffered, _ := w.(http.Hijacker).Hijack()
		echoConn(c, buffered)
	})
	c := s.dial().send(post("/", "Transfer-Encoding: chunked") + "4\r\nbody")
	if got := c.until("dy"); got != "dy" {
		t.Errorf("got %q, want the part of the body that was not read", got)
	}
	s.dial().send(get("/other")).want(200, "")
	c.send("more").until("more")
}

func TestTakeStreamFailsCleanly(t *testing.T) {
	wantError(t, evhttp.TakeStream(wrapper{httptest.NewRecorder()}, echoStream), http.ErrNotSupported)
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		failed := make(chan error, 1)
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/panic" {
				_ = evhttp.TakeStream(w, func(*evloop.Stream) { panic("oops") })
			}
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
			failed <- evhttp.TakeStream(w, func(*evloop.Stream) { t.Error("it got a closed stream") })
		})
		_, _ = io.ReadAll(s.dial().send(get("/panic")))
		c := s.dial().send(get("/"))
		c.until("\r\n")
		c.Close()
		wantError(t, receive(t, failed), evloop.ErrClosed)
	})
}

func TestFailureOfATakenStreamReachesNobodyElse(t *testing.T) {
	var latest *evloop.Stream
	returned := make(chan struct{})
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			sayPath(w, r)
			return
		}
		defer close(returned)
		_ = latest.Close() // as after a reset, the stream refuses writes before its close callback has run
		_ = evhttp.TakeStream(w, (*evloop.Stream).Abort)
	})
	var err error
	s.onLoop(func() {
		var ln *evloop.Listener
		ln, err = s.loop.Listen("tcp", "127.0.0.1:0", func(stream *evloop.Stream) {
			latest = stream
			s.server.Accept(stream)
		})
		if err == nil {
			s.addr = ln.Addr().String()
		}
	})
	must(t, err)
	s.dial().send(get("/"))
	receive(t, returned)
	s.settle()
	s.dial().send(get("/next")).want(200, "/next")
}

func TestHijackAfterTheClientHasFinishedSending(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		const repeats = 1 << 20
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			block(r, r.Context().Done())
			c, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer c.Close()
			text, err := io.ReadAll(c)
			wantError(t, err, nil)
			_, err = io.WriteString(c, strings.Repeat(string(text), repeats))
			wantError(t, err, nil)
		})
		c := s.dial().send(get("/") + "tunnel")
		c.closeWrite()
		if got, err := io.ReadAll(c); err != nil || string(got) != strings.Repeat("tunnel", repeats) {
			t.Errorf("got %d bytes and %v", len(got), err)
		}
	})
}
