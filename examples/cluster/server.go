package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/evloop/evloop"
)

const (
	idleTimeout = time.Minute // between the requests of a connection

	// lastCall is how long an idle connection stays open once draining begins. Closing it
	// at once would fail a request that is already on its way.
	lastCall = time.Second
)

// server is one worker. Its tasks take turns on one loop, so it needs no lock.
type server struct {
	config
	loop     *evloop.Loop
	conns    map[*conn]struct{}
	draining bool
	greeting string

	cached   []byte // the start of the greeting's header
	cachedAt int64  // the second in its Date
}

func newServer(loop *evloop.Loop, id string, c config) *server {
	s := &server{config: c, loop: loop, conns: make(map[*conn]struct{})}
	s.greeting = fmt.Sprintf("Hello from worker %s, pid %d\n", id, os.Getpid())
	loop.OnShutdown(s.drain)
	return s
}

func (s *server) accept(stream *evloop.Stream) {
	stream.SetIdleTimeout(idleTimeout + s.timeout) // for a client that stops reading
	c := &conn{server: s, socket: stream.Conn()}
	c.in = bufio.NewReader(c)
	s.loop.Async(context.Background(), func(*evloop.Task) error {
		s.conns[c] = struct{}{}
		defer delete(s.conns, c)
		defer c.socket.Close()
		c.serve()
		return nil
	}, nil)
}

// drain makes each connection's next reply its last.
func (s *server) drain() {
	s.draining = true
	for c := range s.conns {
		if c.idle {
			c.setDeadline()
		}
	}
}

// greetingHeader is header for the greeting, formatted once a second.
func (s *server) greetingHeader() []byte {
	if now := s.loop.Now(); now.Unix() != s.cachedAt {
		s.cached, s.cachedAt = header(http.StatusOK, s.greeting, now), now.Unix()
	}
	return s.cached
}

// header returns a reply's status line and fields, all but Connection.
func header(status int, body string, now time.Time) []byte {
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nDate: %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n",
		status, http.StatusText(status), now.UTC().Format(http.TimeFormat), len(body))
}
