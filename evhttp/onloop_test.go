package evhttp_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testos"
)

// overBothVersions runs a test with h on the loop, and a client of each version of HTTP.
func overBothVersions(t *testing.T, h http.HandlerFunc, test func(t *testing.T, c *http.Client, url string)) {
	t.Run("HTTP1", func(t *testing.T) {
		s := serve(t, evhttp.Options{OnLoop: true}, h)
		test(t, newHTTPClient(t), "http://"+s.addr)
	})
	t.Run("HTTP2", func(t *testing.T) {
		s, c := serveHTTP2(t, evhttp.Options{OnLoop: true}, h)
		test(t, c, "https://"+s.addr)
	})
}

// cancelWaiting runs fn in a child of r's task, and cancels that once it has had to wait.
func cancelWaiting(r *http.Request, fn func() error) error {
	task := evhttp.TaskOf(r)
	var result error
	child := task.Loop().Async(r.Context(), func(*evloop.Task) error {
		result = fn()
		return nil
	}, nil)
	_ = task.Sleep(0)
	child.Cancel()
	_ = task.Wait(child) // it ends early if the client leaves
	return result
}

func TestCallbackReadsAChunkedBodyAsItArrives(t *testing.T) {
	var body io.Reader
	finished := make(chan struct{})
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		body = r.Body
		block(r, finished)
		rest, err := io.ReadAll(r.Body)
		fmt.Fprint(w, string(rest), err, r.Trailer)
	})
	c := s.dial().send(post("/", "Transfer-Encoding: chunked"))
	var got []byte
	for _, b := range []byte("3;a=b\r\none\r\nA\r\n and other\r\n0\r\nSum: 7\r\n\r") {
		c.send(string(b))
		s.settle()
		s.onLoop(func() {
			if body != nil {
				text, _ := io.ReadAll(body) // it fails for want of input
				got = append(got, text...)
			}
		})
	}
	close(finished)
	if text := string(got) + c.send("\n"+get("/")).reply().text; text != "one and other<nil> map[Sum:[7]]" {
		t.Errorf("got %q", text)
	}
	c.want(200, "<nil> map[]")
}

func TestCancelledReadLosesNothing(t *testing.T) {
	cancelled := make(chan error, 1)
	overBothVersions(t, func(w http.ResponseWriter, r *http.Request) {
		cancelled <- cancelWaiting(r, func() error {
			_, err := r.Body.Read(make([]byte, 3))
			return err
		})
		text, err := io.ReadAll(r.Body)
		fmt.Fprint(w, string(text), err)
	}, func(t *testing.T, c *http.Client, url string) {
		for _, length := range []int64{5, -1} {
			body, feed := io.Pipe()
			go func() {
				defer feed.Close()
				select {
				case err := <-cancelled:
					wantError(t, err, context.Canceled)
					_, _ = io.WriteString(feed, "whole")
				case <-t.Context().Done():
				}
			}()
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, body)
			must(t, err)
			request.ContentLength = length
			if got := do(t, c, request).text; got != "whole<nil>" {
				t.Errorf("with a length of %d the handler read %q", length, got)
			}
		}
	})
}

func TestReplyDoesNotWaitForABodyThatWasGivenUp(t *testing.T) {
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		defer r.Body.Close()
		fmt.Fprint(w, cancelWaiting(r, func() error {
			_, err := io.ReadAll(r.Body)
			return err
		}))
	})
	for _, framing := range []string{"Content-Length: 9", "Transfer-Encoding: chunked"} {
		c := s.dial().send(post("/", framing) + "5\r\nab")
		c.want(200, context.Canceled.Error())
		c.wantEOF()
	}
}

func TestWriterIsAlikeInBothVersions(t *testing.T) {
	notices := make(chan (<-chan bool), 1)
	overBothVersions(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/wait" {
			notices <- w.(http.CloseNotifier).CloseNotify() //nolint:staticcheck // frameworks use it
			w.(http.Flusher).Flush()
			block(r, r.Context().Done())
			return
		}
		w.Header().Set("Content-Length", "2")
		_, _ = w.(io.StringWriter).WriteString("ok")
		w.(http.Flusher).Flush()
		_, err := io.WriteString(w, "more")
		wantError(t, err, http.ErrContentLength)
	}, func(t *testing.T, c *http.Client, url string) {
		if got := fetch(t, c, "GET", url, nil).text; got != "ok" {
			t.Errorf("got %q", got)
		}
		begin(t, c, url+"/wait").Close()
		receive(t, receive(t, notices))
	})
}

func TestCancelledWriteEndsTheReply(t *testing.T) {
	testos.NeedSockets(t)
	cancelled := make(chan error, 1)
	overBothVersions(t, func(w http.ResponseWriter, r *http.Request) {
		cancelled <- cancelWaiting(r, func() (err error) {
			for p := make([]byte, 1<<20); err == nil; {
				_, err = w.Write(p)
			}
			return err
		})
	}, func(t *testing.T, c *http.Client, url string) {
		r, err := c.Get(url)
		wantError(t, receive(t, cancelled), context.Canceled)
		if err == nil {
			defer r.Body.Close()
			_, err = io.Copy(io.Discard, r.Body)
		}
		if err == nil {
			t.Error("a part of the reply passed for the whole")
		}
	})
}

func TestClientThatHasFinishedSendingInterruptsNoWrite(t *testing.T) {
	const size = 1 << 20
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		block(r, r.Context().Done())
		_, _ = w.Write(make([]byte, size))
	})
	c := s.dial().send(get("/"))
	c.closeWrite()
	c.want(200, string(make([]byte, size)))
}

func TestTasksTakeTurnsAtAWriterThatWaits(t *testing.T) {
	testos.NeedSockets(t)
	const letters = "abc"
	for _, size := range []int{1000, 3000, 1 << 20} {
		count := (2 << 20) / size
		line := func(letter rune) string { return strings.Repeat(string(letter), size-1) + "\n" }
		overBothVersions(t, func(w http.ResponseWriter, r *http.Request) {
			task := evhttp.TaskOf(r)
			var writers []*evloop.Task
			for _, letter := range letters {
				writers = append(writers, task.Loop().Async(r.Context(), func(*evloop.Task) (err error) {
					for i, p := 0, []byte(line(letter)); i < count && err == nil; i++ {
						_, err = w.Write(p)
					}
					return err
				}, nil))
			}
			wantError(t, task.Wait(writers...), nil)
		}, func(t *testing.T, c *http.Client, url string) {
			got := fetch(t, c, "GET", url, nil).text
			for _, letter := range letters {
				if n := strings.Count(got, line(letter)); n != count || len(got) != len(letters)*count*size {
					t.Errorf("%d bytes have %d whole lines of %d times %c, want %d", len(got), n, size, letter, count)
				}
			}
		})
	}
}

func TestTasksTakeTurnsWhileTheBodyIsSkipped(t *testing.T) {
	first, second := strings.Repeat("a", 3000), strings.Repeat("b", 3000)
	writing := make(chan struct{})
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		task := evhttp.TaskOf(r)
		other := task.Loop().Async(r.Context(), func(*evloop.Task) error {
			close(writing)
			_, err := io.WriteString(w, second)
			return err
		}, nil)
		_, _ = io.WriteString(w, first)
		wantError(t, task.Wait(other), nil)
	})
	c := s.dial().send(post("/", "Content-Length: 1"))
	receive(t, writing)
	c.send("x").want(200, first+second)
}

func TestCallbackCannotWriteIntoAWriteThatWaits(t *testing.T) {
	const size = 1 << 20
	failed := make(chan error, 1)
	overBothVersions(t, func(w http.ResponseWriter, r *http.Request) {
		evhttp.TaskOf(r).Loop().NextTick(func() {
			_, err := io.WriteString(w, "heartbeat")
			failed <- err
		})
		_, _ = w.Write(make([]byte, size))
	}, func(t *testing.T, c *http.Client, url string) {
		got := fetch(t, c, "GET", url, nil).text
		if err := receive(t, failed); got != string(make([]byte, size)) && (err != nil || got[size:] != "heartbeat") {
			t.Errorf("the callback's write returned %v, and is at %d", err, strings.Index(got, "heartbeat"))
		}
	})
}

func TestBodyThatACallbackPartlySkippedIsNotHandedOut(t *testing.T) {
	s := serve(t, evhttp.Options{OnLoop: true}, func(w http.ResponseWriter, r *http.Request) {
		task := evhttp.TaskOf(r)
		task.Loop().NextTick(w.(http.Flusher).Flush)
		_ = task.Sleep(0)
		_, err := io.ReadAll(r.Body)
		fmt.Fprint(w, "got ", err)
	})
	c := s.dial().send(post("/", "Content-Length: 8") + "head")
	c.until("\r\n\r\n")
	c.send("tail").until("got " + http.ErrBodyReadAfterClose.Error())
}
