// Command nbio serves the stream benchmarks on nbio, with one poller.
package main

import (
	"bytes"
	"sync"

	"github.com/lesismal/nbio"
	"github.com/lesismal/nbio/logging"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.RegisterServices(serve)
	work.RegisterWebSocket(serveWebSocket)
	work.Main()
}

type server struct {
	work.Service
	mu          sync.Mutex // connections open on the listener's goroutine
	subscribers []*nbio.Conn
}

func serve(service work.Service) {
	s := &server{Service: service}
	logging.SetLevel(logging.LevelError)
	engine := nbio.NewEngine(nbio.Config{Network: "tcp", Addrs: []string{work.Loopback}, NPoller: 1})
	if s.Fanout {
		engine.OnOpen(s.subscribe)
	}
	engine.OnData(s.onData)
	work.Check(engine.Start())
	work.Listening(engine.Addrs[0])
	engine.Wait()
}

func (s *server) subscribe(c *nbio.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, c)
	work.Must(c.Write(work.Greeting))
}

func (s *server) onData(c *nbio.Conn, p []byte) {
	// nbio keeps no input, so the start of a message waits in the session.
	if kept, ok := c.Session().([]byte); ok {
		p = append(kept, p...)
		c.SetSession(nil)
	}
	for n := s.Cut(len(p)); n > 0; n = s.Cut(len(p)) {
		s.send(c, p[:n])
		if p = p[n:]; s.Once {
			work.Check(c.Close())
			return
		}
	}
	if len(p) > 0 {
		c.SetSession(bytes.Clone(p))
	}
}

func (s *server) send(from *nbio.Conn, p []byte) {
	if !s.Fanout {
		work.Must(from.Write(p))
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.subscribers {
		work.Must(c.Write(p))
	}
}
