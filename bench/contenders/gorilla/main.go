// Command gorilla serves the WebSocket benchmarks on gorilla/websocket, with pooled write buffers, one
// message buffer for each connection, and nothing kept of the HTTP handler.
package main

import (
	"bytes"
	"net"
	"net/http"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.RegisterWebSocket(serve)
	work.Main()
}

type server struct {
	broadcast   bool
	upgrader    websocket.Upgrader
	mu          sync.Mutex
	subscribers []*websocket.Conn
}

func serve(broadcast bool) {
	s := &server{broadcast: broadcast}
	s.upgrader = websocket.Upgrader{ReadBufferSize: work.FrameRoom(), WriteBufferSize: work.FrameRoom(), WriteBufferPool: new(sync.Pool)}
	ln := work.Must(net.Listen("tcp", work.Loopback))
	work.Listening(ln.Addr().String())
	work.Check(http.Serve(ln, s))
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := work.Must(s.upgrader.Upgrade(w, r, nil))
	if s.broadcast {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = append(s.subscribers, c)
		work.Check(c.WriteMessage(websocket.BinaryMessage, work.Greeting))
	}
	go s.read(c)
}

func (s *server) read(c *websocket.Conn) {
	var message bytes.Buffer
	for {
		kind, r, err := c.NextReader()
		if err != nil {
			return
		}
		message.Reset()
		work.Must(message.ReadFrom(r))
		if s.broadcast {
			s.publish(work.Must(websocket.NewPreparedMessage(kind, message.Bytes())))
		} else {
			work.Check(c.WriteMessage(kind, message.Bytes()))
		}
	}
}

func (s *server) publish(message *websocket.PreparedMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.subscribers {
		work.Check(c.WritePreparedMessage(message))
	}
}
