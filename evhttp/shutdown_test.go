package evhttp_test

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/internal/testos"
)

// shutDown returns once the shutdown has begun.
func (s *site) shutDown() {
	begun := make(chan struct{})
	s.onLoop(func() { s.loop.OnShutdown(func() { close(begun) }) })
	s.loop.Shutdown(patience)
	receive(s.t, begun)
}

func TestShutdownFinishesWhatHasArrived(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		release := make(chan struct{})
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				block(r, release)
			}
			sayPath(w, r)
		})
		idle, busy, partial := s.dial(), s.dial(), s.dial()
		idle.send(get("/")).want(200, "/")
		busy.send(get("/")+get("/slow")+get("/queued")).want(200, "/")
		partial.send(get("/")+"GET /partial HT").want(200, "/")
		s.settle()
		s.shutDown()
		idle.wantEOF()
		close(release)
		if busy.want(200, "/slow").Close || !busy.want(200, "/queued").Close {
			t.Error("only the last reply should announce the end")
		}
		busy.wantEOF()
		partial.send("TP/1.1\r\nHost: a\r\n\r\n").want(200, "/partial")
		partial.wantEOF()
		s.wantEnd()
	})
}

func TestShutdownServesRequestsThatTheLoopHasNotRead(t *testing.T) {
	testos.NeedNative(t, "input that has arrived when Write returns")
	s := serve(t, evhttp.Options{}, sayPath)
	var clients []*client
	for range 50 {
		c := s.dial()
		c.send(get("/")).want(200, "/")
		clients = append(clients, c)
	}
	s.onLoop(func() {
		s.loop.OnShutdown(func() {
			for _, c := range clients {
				c.send(get("/last"))
			}
			time.Sleep(150 * time.Millisecond) // a stall, after which they all look idle
		})
	})
	s.loop.Shutdown(patience)
	for _, c := range clients {
		c.want(200, "/last")
	}
	s.wantEnd()
}

func TestShutdownEndsAnEndlessPipeline(t *testing.T) {
	s := serve(t, evhttp.Options{}, sayPath)
	c := s.dial()
	c.send(get("/")+"GET /").want(200, "/")
	s.settle()
	s.shutDown()
	go func() {
		for text, err := []byte(strings.Repeat(get("/")[5:]+"GET /", 100)), error(nil); err == nil; {
			_, err = c.Write(text)
		}
	}()
	for !c.want(200, "/").Close {
	}
	c.Close()
	receive(t, s.ended)
}

func TestShutdownWaitsForAHandlerWhoseClientLeft(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		left, release := make(chan error, 1), make(chan struct{})
		defer close(release)
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
			block(r, r.Context().Done())
			left <- r.Context().Err()
			block(r, release)
		})
		c := s.dial().send(get("/"))
		c.until("\r\n")
		c.Close()
		wantError(t, receive(t, left), context.Canceled)
		s.loop.Shutdown(20 * time.Millisecond)
		receive(t, s.ended)
		wantError(t, s.err, os.ErrDeadlineExceeded)
	})
}

func TestClosingTheLoopEndsWaitingHandlers(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		ended := make(chan struct{})
		s := serve(t, opts, func(w http.ResponseWriter, r *http.Request) {
			defer close(ended)
			echo(w, r)
		})
		s.dial().send(post("/", "Transfer-Encoding: chunked") + "2\r\nhi\r\n").until("hi")
		s.loop.Stop()
		receive(t, ended)
	})
}
