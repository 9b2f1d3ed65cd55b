// Command gws serves the WebSocket benchmarks on gws, with its own server and its Broadcaster.
package main

import (
	"net"
	"sync"

	"github.com/lxzan/gws"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.RegisterWebSocket(serve)
	work.Main()
}

type server struct {
	gws.BuiltinEventHandler
	broadcast   bool
	mu          sync.Mutex
	subscribers []*gws.Conn
}

func serve(broadcast bool) {
	ln := work.Must(net.Listen("tcp", work.Loopback))
	work.Listening(ln.Addr().String())
	work.Check(gws.NewServer(&server{broadcast: broadcast}, &gws.ServerOption{ReadBufferSize: work.FrameRoom()}).RunListener(ln))
}

func (s *server) OnOpen(c *gws.Conn) {
	if s.broadcast {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = append(s.subscribers, c)
		work.Check(c.WriteMessage(gws.OpcodeBinary, work.Greeting))
	}
}

func (s *server) OnMessage(from *gws.Conn, message *gws.Message) {
	defer message.Close()
	if !s.broadcast {
		work.Check(from.WriteMessage(message.Opcode, message.Bytes()))
		return
	}
	broadcaster := gws.NewBroadcaster(message.Opcode, message.Bytes())
	defer broadcaster.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.subscribers {
		work.Check(broadcaster.Broadcast(c))
	}
}
