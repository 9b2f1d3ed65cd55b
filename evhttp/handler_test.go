package evhttp_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testos"
)

func randomBytes(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

// fetch makes a request with net/http's client.
func fetch(t *testing.T, c *http.Client, method, url string, body io.Reader) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	must(t, err)
	return do(t, c, request)
}

func do(t *testing.T, c *http.Client, request *http.Request) reply {
	t.Helper()
	r, err := c.Do(request)
	must(t, err)
	defer r.Body.Close()
	text, err := io.ReadAll(r.Body)
	must(t, err)
	return reply{r, string(text)}
}

func newHTTPClient(t *testing.T) *http.Client {
	c := &http.Client{Transport: &http.Transport{}, Timeout: patience}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func echo(w http.ResponseWriter, r *http.Request) {
	if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
		panic(err)
	}
	for p := make([]byte, 100_000); ; {
		n, err := r.Body.Read(p)
		_, _ = w.Write(p[:n])
		w.(http.Flusher).Flush()
		if err != nil {
			return
		}
	}
}

func TestFullDuplex(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		s := serve(t, opts, echo)
		c := s.dial().send(post("/", "Transfer-Encoding: chunked"))
		for _, word := range []string{"one", "two"} {
			c.send("3\r\n" + word + "\r\n").until(word)
		}
		c.send("0\r\n\r\n" + get("/")).until("0\r\n\r\n")
		c.want(200, "")

		sent := randomBytes(8 << 20)
		for _, body := range []io.Reader{bytes.NewReader(sent), io.MultiReader(bytes.NewReader(sent))} {
			if got := fetch(t, newHTTPClient(t), "POST", "http://"+s.addr, body); got.text != string(sent) {
				t.Errorf("%d bytes came back, and differ", len(got.text))
			}
		}
	})
}

func TestContinueIsSentWhenTheBodyIsRead(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			defer r.Body.Close()
			if r.URL.Path == "/read" {
				text, _ := io.ReadAll(r.Body)
				_, _ = w.Write(text)
			}
		})
		c := s.dial().send(post("/read", "Expect: 100-continue", "Content-Length: 2"))
		c.want(100, "")
		c.send("hi").want(200, "hi")
		c.send(post("/ignore", "Expect: 100-continue", "Content-Length: 2")).want(200, "")
		c.wantEOF()
	})
}

func TestContextEndsWhenTheClientLeaves(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		ended := make(chan error)
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			left := w.(http.CloseNotifier).CloseNotify() //nolint:staticcheck // frameworks use it
			_, _ = io.ReadAll(r.Body)
			w.(http.Flusher).Flush()
			block(r, ctx.Done())
			<-left
			ended <- context.Cause(ctx)
		})
		for _, request := range []string{get("/"), post("/", "Content-Length: 1") + "x"} {
			c := s.dial().send(request)
			c.until("\r\n\r\n")
			c.Close()
			wantError(t, receive(t, ended), context.Canceled)
		}
	})
}

func TestNothingOutlivesItsHandler(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		type call struct {
			w http.ResponseWriter
			r *http.Request
		}
		calls := make(chan call, 2)
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			calls <- call{w, r}
			server := r.Context().Value(http.ServerContextKey).(*http.Server)
			fmt.Fprint(w, r.Context().Err(), r.RemoteAddr, r.Context().Value(http.LocalAddrContextKey), server.IdleTimeout, evhttp.TaskOf(r) != nil)
		})
		c := s.dial()
		want := fmt.Sprint(nil, c.LocalAddr().String(), c.RemoteAddr(), 2*time.Minute, opts.OnLoop)
		c.send(post("/", "Content-Length: 1")+"x").want(200, want)
		late := receive(t, calls)
		receive(t, late.r.Context().Done())
		_, err := late.r.Body.Read(make([]byte, 1))
		wantError(t, err, http.ErrBodyReadAfterClose)
		_, err = io.WriteString(late.w, "late")
		control := http.NewResponseController(late.w)
		_, _, hijackErr := control.Hijack()
		if err == nil || hijackErr == nil || control.Flush() == nil || control.SetReadDeadline(time.Now()) == nil {
			t.Error("a finished reply can still be used")
		}
		c.send(get("/")).want(200, want)
	})
}

func TestReadLeftBehindIsInterrupted(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		failed := make(chan error, 1)
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "close")
			begun := make(chan struct{})
			go func() {
				_, _ = r.Body.Read(make([]byte, 1))
				close(begun)
				_, err := io.ReadAll(r.Body)
				failed <- err
			}()
			block(r, begun)
		})
		s.dial().send(post("/", "Content-Length: 9")+"x").want(200, "")
		if receive(t, failed) == nil {
			t.Error("a part of the body passed for the whole")
		}
	})
}

func TestPanicCostsOneConnection(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/panic":
				panic("oops")
			case "/abort":
				panic(http.ErrAbortHandler)
			case "/status":
				w.WriteHeader(42)
			case "/exit":
				runtime.Goexit()
			}
			sayPath(w, r)
		})
		other := s.dial()
		paths := []string{"/abort", "/panic", "/status"}
		if !opts.OnLoop { // in a task, as in any callback, it ends the run
			paths = append(paths, "/exit")
		}
		for _, path := range paths {
			c := s.dial().send(get("/before") + get(path) + get("/after"))
			c.want(200, "/before")
			c.wantEOF()
			other.send(get("/other")).want(200, "/other")
		}
		if log := s.log.String(); strings.Count(log, "panic in a handler") != 2 || !strings.Contains(log, "handler_test.go") {
			t.Errorf("want two panics with their stacks, got %s", log)
		}
	})
}

func TestMistakesAreReported(t *testing.T) {
	s := serve(t, evhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(w, "ok")
		w.WriteHeader(500)
		_, err := io.WriteString(w, "!")
		wantError(t, err, http.ErrContentLength)
	})
	s.dial().send(get("/")).want(200, "ok")
	if log := s.log.String(); !strings.Contains(log, "superfluous") || !strings.Contains(log, "handler_test.go:") {
		t.Errorf("the log does not name the call: %s", log)
	}
}

func TestWriteDeadlineEndsAStuckWrite(t *testing.T) {
	testos.NeedSockets(t)
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		failed := make(chan error, 1)
		s := serve(t, opts, func(w http.ResponseWriter, _ *http.Request) {
			err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(500 * time.Millisecond)) // time enough to get stuck
			for p := make([]byte, 1<<20); err == nil; {
				_, err = w.Write(p)
			}
			failed <- err
		})
		s.dial().send(get("/"))
		wantError(t, receive(t, failed), os.ErrDeadlineExceeded)
		s.loop.Shutdown(patience)
		s.wantEnd()
	})
}

func TestTasksShareTheLoop(t *testing.T) {
	var listeners []http.ResponseWriter
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		task := evhttp.TaskOf(r)
		if r.Method == http.MethodGet {
			listeners = append(listeners, w)
			w.(http.Flusher).Flush()
			wantError(t, task.Sleep(time.Hour), context.Canceled)
			return
		}
		text, err := evloop.AwaitGo(task, func(context.Context) ([]byte, error) { return io.ReadAll(r.Body) })
		task.Loop().Immediate(func() {
			for _, listener := range listeners {
				fmt.Fprint(listener, string(text), err)
				listener.(http.Flusher).Flush()
			}
		})
	})
	a, b := s.dial().send(get("/")), s.dial().send(get("/"))
	a.until("\r\n\r\n")
	b.until("\r\n\r\n")
	c := s.dial().send(post("/", "Content-Length: 4") + "ne")
	s.settle()
	c.send("ws").want(200, "")
	a.until("news<nil>")
	b.until("news<nil>")
	a.Close()
	b.Close()
	s.loop.Shutdown(patience)
	s.wantEnd()
}

func TestStandardHandlers(t *testing.T) {
	testos.NeedSockets(t)
	dir, content := t.TempDir(), randomBytes(3<<20)
	must(t, os.WriteFile(filepath.Join(dir, "big"), content, 0o600))
	backend := httptest.NewServer(http.HandlerFunc(echo))
	defer backend.Close()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: backend.Listener.Addr().String()})
	proxy.Transport = backend.Client().Transport
	mux := http.NewServeMux()
	mux.Handle("/files/", http.StripPrefix("/files", http.FileServer(http.Dir(dir))))
	mux.HandleFunc("/proxy", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	})
	mux.Handle("/slow", http.TimeoutHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-t.Context().Done()
	}), time.Millisecond, "too slow"))
	mux.HandleFunc("GET /users/{name}", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.PathValue("name")) })
	base, c := "http://"+serve(t, evhttp.Options{}, mux.ServeHTTP).addr, newHTTPClient(t)
	for _, test := range []struct{ method, path, body, want string }{
		{"GET", "/files/big", "", string(content)},
		{"HEAD", "/files/big", "", ""},
		{"POST", "/proxy", string(content), string(content)},
		{"GET", "/slow", "", "too slow"},
		{"GET", "/users/ann", "", "ann"},
	} {
		if got := fetch(t, c, test.method, base+test.path, strings.NewReader(test.body)); got.text != test.want {
			t.Errorf("%s %s: got %s and %d bytes, want %d others", test.method, test.path, got.Status, len(got.text), len(test.want))
		}
	}
}

func TestUploadedFilesAreRemoved(t *testing.T) {
	names := make(chan string, 1)
	s := serve(t, evhttp.Options{}, func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(1)
		f, _, _ := r.FormFile("f")
		defer f.Close()
		names <- f.(*os.File).Name()
	})
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	part, err := parts.CreateFormFile("f", "name")
	must(t, err)
	_, _ = io.WriteString(part, "content")
	must(t, parts.Close())
	s.dial().send(post("/", "Content-Type: "+parts.FormDataContentType(), fmt.Sprint("Content-Length: ", form.Len()))+form.String()).want(200, "")
	_, err = os.Stat(receive(t, names))
	wantError(t, err, os.ErrNotExist)
}

func TestCurl(t *testing.T) {
	_, err := exec.LookPath("curl")
	testos.SkipIf(t, err != nil, "curl is not installed")
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			n, err := io.Copy(io.Discard, r.Body)
			fmt.Fprintln(w, r.Proto, r.Header["Expect"], n, err)
		})
		curl := exec.CommandContext(t.Context(), "curl", "-q", "-sS", "--noproxy", "*", "-T", "-", "http://"+s.addr+"/up",
			"--next", "--noproxy", "*", "--http1.0", "http://"+s.addr)
		curl.Stdin = bytes.NewReader(make([]byte, 2_000_000))
		got, err := curl.CombinedOutput()
		if want := "HTTP/1.1 [100-continue] 2000000 <nil>\nHTTP/1.0 [] 0 <nil>\n"; string(got) != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	})
}

func TestListenAndServeDrainsWhenItsContextEnds(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	addr := free.Addr().String()
	if evhttp.ListenAndServe(t.Context(), addr, nil) == nil {
		t.Error("it listened on a port that is taken")
	}
	must(t, free.Close())
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- evhttp.ListenAndServe(ctx, addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			cancel()
			echo(w, r)
		}))
	}()
	c, err := net.Dial("tcp", addr)
	for start := time.Now(); err != nil && time.Since(start) < patience; c, err = net.Dial("tcp", addr) {
		time.Sleep(time.Millisecond)
	}
	must(t, err)
	client := newClient(t, c).send(post("/", "Content-Length: 2"))
	receive(t, ctx.Done())
	client.send("hi").want(200, "hi")
	must(t, receive(t, ended))
}
