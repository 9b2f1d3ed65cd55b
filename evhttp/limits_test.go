package evhttp_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testos"
)

func TestBadHeadsAreRefusedBeforeTheyEnd(t *testing.T) {
	s := serve(t, evhttp.Options{MaxHeaderBytes: 100, ReadHeaderTimeout: -1}, sayPath)
	for _, test := range []struct {
		pieces []string
		status int
	}{
		{[]string{"SSH-2.0\r\n"}, 400},
		{[]string{"GET / HT", "TP/1.1\r\n", "no colon\r\n"}, 400},
		{[]string{"GET / HTTP/1.1\r\n", " folded: onto nothing\r\n"}, 400},
		{[]string{"GET / HTTP/1.1\r\nA: b\r\n", " c\r\n", "D: " + strings.Repeat("e", 5000)}, 431},
		{[]string{"GET /", strings.Repeat("a", 5000)}, 431},
	} {
		c := s.dial()
		for _, piece := range test.pieces {
			c.send(piece)
			s.settle()
		}
		if got := c.reply().StatusCode; got != test.status {
			t.Errorf("%.60q got %d, want %d", test.pieces, got, test.status)
		}
	}
}

func TestTwoLengthsEndTheConnection(t *testing.T) {
	s := serve(t, evhttp.Options{}, sayPath)
	for _, version := range []string{"1.1", "1.0"} {
		c := s.dial().send("POST /first HTTP/" + version + "\r\nHost: a\r\nConnection: keep-alive\r\n" +
			"Content-Length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n" + get("/smuggled"))
		if !c.want(200, "/first").Close {
			t.Errorf("HTTP/%s: the reply does not announce the end", version)
		}
		c.wantEOF()
	}
}

func TestPartlySkippedBodyIsNotHandedOut(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			_, err := io.ReadAll(r.Body)
			fmt.Fprint(w, errors.Is(err, http.ErrBodyReadAfterClose))
		})
		c := s.dial()
		go func() {
			fmt.Fprint(c, post("/", "Transfer-Encoding: chunked"), "50000\r\n", strings.Repeat("x", 0x50000), "\r\n0\r\n\r\n")
		}()
		c.want(200, "true")
		c.wantEOF()
	})
}

func TestBodyOverItsLimitEndsTheConnection(t *testing.T) {
	s := serve(t, evhttp.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 3)); err != nil {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	})
	c := s.dial().send(post("/", "Content-Length: 1000") + "the start")
	c.want(413, "")
	c.wantEOF()
}

func TestBlockedHandlersDelayNobody(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		release := make(chan struct{})
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				block(r, release)
			}
			sayPath(w, r)
		})
		var blocked []*client
		for range 40 {
			blocked = append(blocked, s.dial().send(get("/before")+get("/slow")+get("/after")))
		}
		s.dial().send(get("/other")).want(200, "/other")
		for _, c := range blocked {
			c.want(200, "/before")
		}
		close(release)
		for _, c := range blocked {
			c.want(200, "/slow")
			c.want(200, "/after")
		}
	})
}

// flood sends text again and again until the server stops taking it, and returns how many went whole.
func flood(c *client, text string) (count int) {
	c.t.Helper()
	const batch = 500
	for all := strings.Repeat(text, batch); count*len(text) < 200<<20; {
		must(c.t, c.SetWriteDeadline(time.Now().Add(150*time.Millisecond)))
		n, err := io.WriteString(c, all)
		count += n / len(text)
		if err != nil {
			wantError(c.t, err, os.ErrDeadlineExceeded)
			return count
		}
	}
	c.t.Fatal("the server takes input without end")
	return 0
}

func TestEndlessPipelineIsHeldBackAndLosesNothing(t *testing.T) {
	testos.NeedSockets(t)
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		text := strings.Repeat("r", 3000)
		s := serve(t, opts, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
		c := s.dial()
		count := flood(c, get("/"+strings.Repeat("p", 2000)))
		if backlog := s.loop.Stats().Buffered; backlog > 1<<20 {
			t.Errorf("the loop holds %d bytes of replies", backlog)
		}
		for range count {
			c.want(200, text)
		}
	})
}

func TestUnreadBodyIsHeldBack(t *testing.T) {
	testos.NeedSockets(t)
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		release := make(chan struct{})
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			block(r, release)
			n, err := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n, err)
		})
		c := s.dial().send(post("/", "Content-Length: 1000000000"))
		sent := flood(c, "x")
		c.closeWrite()
		close(release)
		c.want(200, fmt.Sprint(sent, io.ErrUnexpectedEOF))
	})
}

func TestWriterWaitsForItsClient(t *testing.T) {
	testos.NeedSockets(t)
	for _, size := range []int{1000, 1 << 20} {
		inBothModes(t, func(t *testing.T, opts evhttp.Options) {
			var written atomic.Int64
			failed := make(chan error, 1)
			s := serve(t, opts, func(w http.ResponseWriter, _ *http.Request) {
				for p := make([]byte, size); written.Load() < 200<<20; written.Add(int64(size)) {
					if _, err := w.Write(p); err != nil {
						failed <- err
						return
					}
				}
				failed <- nil
			})
			c := s.dial().send(get("/"))
			c.until("\r\n\r\n")
			for before := int64(-1); before != written.Load(); time.Sleep(20 * time.Millisecond) {
				before = written.Load()
			}
			if backlog := s.loop.Stats().Buffered; backlog > 1<<20 {
				t.Errorf("the loop holds %d bytes", backlog)
			}
			c.Close()
			if receive(t, failed) == nil {
				t.Error("the handler wrote everything to a client that read nothing")
			}
		})
	}
}

func TestCallbackThatOutrunsItsClientIsRefused(t *testing.T) {
	testos.NeedSockets(t)
	failed := make(chan error, 1)
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		task, p := evhttp.TaskOf(r), make([]byte, 1<<20)
		var ticker *evloop.Timer
		ticker = task.Loop().Every(0, func() {
			if _, err := w.Write(p); err != nil {
				ticker.Stop()
				failed <- err
			}
		})
		_ = task.Sleep(time.Hour)
	})
	s.dial().send(get("/"))
	wantError(t, receive(t, failed), evloop.ErrBufferFull)
}

func TestWriteThatOutlivesItsHandlerReachesNobodyElse(t *testing.T) {
	testos.NeedSockets(t)
	failed := make(chan error, 1)
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			sayPath(w, r)
			return
		}
		task := evhttp.TaskOf(r)
		task.Loop().Async(t.Context(), func(*evloop.Task) error {
			_, err := w.Write(make([]byte, 64<<20))
			return err
		}, func(err error) { failed <- err })
		_ = task.Sleep(0)
	})
	s.dial().send(get("/"))
	if receive(t, failed) == nil {
		t.Error("the write succeeded")
	}
	s.dial().send(get("/next")).want(200, "/next")
}

func TestIdleAndSlowConnectionsAreSmall(t *testing.T) {
	testos.NeedNative(t, "streams without goroutines")
	const conns = 300
	s := serve(t, evhttp.Options{}, sayPath)
	before := runtime.NumGoroutine()
	for range conns {
		c := s.dial()
		c.send(get("/")+"GET /slow HTTP/1.1\r\nHo").want(200, "/")
	}
	if grown := runtime.NumGoroutine() - before; grown > 20 {
		t.Errorf("%d connections have %d goroutines", conns, grown)
	}
}

func TestEachRequestHasItsOwnClientsAddress(t *testing.T) {
	s := serve(t, evhttp.Options{}, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) })
	ask := func(c *client) *client {
		c.send(get("/")).want(200, c.LocalAddr().String())
		return c
	}
	oldest := ask(s.dial())
	for range 1023 { // so that the server keeps the next address where it kept the oldest
		s.dial().Close()
	}
	newest := ask(s.dial())
	ask(oldest)
	ask(newest)
}

func TestFullQueueOfPostsLosesNoReply(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		var loop atomic.Pointer[evloop.Loop]
		s := serveWith(t, evloop.Options{MaxPosts: 1}, opts, nil, func(w http.ResponseWriter, r *http.Request) {
			for loop.Load().Post(func() {}) == nil {
			}
			sayPath(w, r)
		})
		loop.Store(s.loop)
		c := s.dial()
		for range 20 {
			c.send(get("/a")).want(200, "/a")
		}
	})
}

func TestEndlessReplyToHEADDelaysNobody(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		ended := make(chan error, 1)
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodHead {
				sayPath(w, r)
				return
			}
			for p, start := make([]byte, 1000), time.Now(); r.Context().Err() == nil && time.Since(start) < patience/4; {
				_, _ = w.Write(p)
				runtime.Gosched()
			}
			ended <- r.Context().Err()
		})
		c := s.dial().send("HEAD / HTTP/1.1\r\nHost: test\r\n\r\n")
		s.dial().send(get("/other")).want(200, "/other")
		c.Close()
		if receive(t, ended) == nil {
			t.Error("the handler never saw its client leave")
		}
	})
}
