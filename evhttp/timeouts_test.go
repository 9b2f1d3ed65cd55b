package evhttp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

// inBubble runs a test on synctest's clock, with a server that dial reaches over net.Pipe.
func inBubble(t *testing.T, h http.HandlerFunc, test func(t *testing.T, l *evloop.Loop, dial func() *client)) {
	inBothModes(t, func(t *testing.T, opts evhttp.Options) {
		synctest.Test(t, func(t *testing.T) {
			l, err := evloop.New(nil)
			must(t, err)
			server := evhttp.NewServer(l, h, &opts)
			l.Hold()
			ended := make(chan error, 1)
			go func() { ended <- l.Run(context.Background()) }()
			defer func() {
				l.Shutdown(time.Minute)
				must(t, <-ended)
				must(t, l.Close())
			}()
			test(t, l, func() *client {
				near, far := net.Pipe()
				must(t, l.Post(func() {
					s, err := l.Adopt(far, nil)
					wantError(t, err, nil)
					server.Accept(s)
				}))
				c := newClient(t, near)
				must(t, c.SetDeadline(time.Time{}))
				return c
			})
		})
	})
}

// endsAfter allows for the moment that a closing stream lingers.
func (c *client) endsAfter(want time.Duration) {
	c.t.Helper()
	start := time.Now()
	c.wantEOF()
	if got := time.Since(start); got < want || got > want+300*time.Millisecond {
		c.t.Errorf("the connection ended after %v, want %v", got, want)
	}
}

func TestHeaderAndIdleTimeouts(t *testing.T) {
	inBubble(t, sayPath, func(t *testing.T, _ *evloop.Loop, dial func() *client) {
		dial().endsAfter(10 * time.Second)

		c := dial()
		for range 3 {
			date := c.send(get("/")).want(200, "/").Header.Get("Date")
			if want := time.Now().UTC().Format(http.TimeFormat); date != want {
				t.Errorf("the date is %s, want %s", date, want)
			}
			time.Sleep(119 * time.Second)
		}
		c.endsAfter(time.Second)

		c = dial()
		c.send(get("/")).want(200, "/")
		time.Sleep(time.Minute)
		c.send("GET / HTTP/1.1\r\n")
		for range 9 {
			time.Sleep(time.Second)
			c.send("Drip: drop\r\n")
		}
		c.endsAfter(time.Second)
	})
}

func TestSlowBodiesAndHandlersHaveNoTimeout(t *testing.T) {
	inBubble(t, func(w http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body)
		_, _ = w.Write(text)
	}, func(_ *testing.T, _ *evloop.Loop, dial func() *client) {
		c := dial().send(post("/", "Content-Length: 2") + "h")
		time.Sleep(time.Hour)
		c.send("i").want(200, "hi")
	})
}

func TestStalledClientsAreCutOff(t *testing.T) {
	failed := make(chan error, 1)
	inBubble(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, err := w.Write(make([]byte, 8<<20))
			failed <- err
		}
	}, func(t *testing.T, _ *evloop.Loop, dial func() *client) {
		dial().send(get("/"))
		time.Sleep(5 * time.Minute)
		wantError(t, <-failed, os.ErrDeadlineExceeded)

		c := dial().send(post("/", "Content-Length: 2"))
		c.want(200, "")
		c.wantEOF()
	})
}

func TestDeadlinesLastOneRequest(t *testing.T) {
	inBubble(t, func(w http.ResponseWriter, r *http.Request) {
		control, start := http.NewResponseController(w), time.Now()
		switch r.URL.Path {
		case "/read":
			_ = control.SetWriteDeadline(start.Add(time.Minute))
			_ = control.SetReadDeadline(start.Add(time.Second))
			_, err := io.ReadAll(r.Body)
			fmt.Fprint(w, os.IsTimeout(err), time.Since(start))
			_ = control.SetReadDeadline(start.Add(5 * time.Second))
		case "/write":
			_ = control.SetWriteDeadline(start)
		}
		_, _ = io.ReadAll(r.Body)
	}, func(_ *testing.T, _ *evloop.Loop, dial func() *client) {
		c := dial().send(post("/read", "Content-Length: 1"))
		time.Sleep(3 * time.Second)
		c.send("x").want(200, "true 1s")
		c.send(post("/", "Content-Length: 1"))
		time.Sleep(time.Hour)
		c.send("x").want(200, "")
		c.send(get("/write")).wantEOF()
	})
}

func TestShutdownWaitsForFirstRequests(t *testing.T) {
	inBubble(t, sayPath, func(_ *testing.T, l *evloop.Loop, dial func() *client) {
		idle, slow, silent := dial(), dial(), dial()
		idle.send(get("/")).want(200, "/")
		l.Shutdown(time.Minute)
		synctest.Wait()
		late := dial()
		idle.endsAfter(100 * time.Millisecond)
		time.Sleep(5500 * time.Millisecond)
		late.send("GET /late")
		slow.send(get("/slow")).want(200, "/slow")
		silent.endsAfter(6 * time.Second)
		late.send(" HTTP/1.0\r\n\r\n").want(200, "/late")
	})
}

func TestShutdownWaitsLongerForBusyClients(t *testing.T) {
	inBubble(t, sayPath, func(_ *testing.T, l *evloop.Loop, dial func() *client) {
		clients := []*client{dial(), dial(), dial()}
		for i := range 90 {
			clients[i%3].send(get("/")).want(200, "/")
			synctest.Wait()
		}
		l.Shutdown(time.Minute)
		for _, c := range clients[:2] {
			time.Sleep(900 * time.Millisecond)
			c.send(get("/")).want(200, "/")
			c.endsAfter(0)
		}
		clients[2].endsAfter(700 * time.Millisecond)
	})
}

func TestSilentConnectionsEndWithinAShortGrace(t *testing.T) {
	inBubble(t, sayPath, func(_ *testing.T, l *evloop.Loop, dial func() *client) {
		idle, silent := dial(), dial()
		idle.send(get("/")).want(200, "/")
		synctest.Wait()
		l.Shutdown(90 * time.Millisecond)
		idle.endsAfter(30 * time.Millisecond)
		silent.endsAfter(51 * time.Millisecond)
	})
}
