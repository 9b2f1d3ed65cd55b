package main

import (
	"net"
	"net/http"
	"sync"

	"github.com/lesismal/nbio/logging"
	"github.com/lesismal/nbio/nbhttp"
	"github.com/lesismal/nbio/nbhttp/websocket"

	"github.com/evloop/evloop/bench/internal/work"
)

// serveWebSocket runs the callbacks on the poller itself, and recycles payloads. nbio has no broadcast call.
func serveWebSocket(broadcast bool) {
	var mu sync.Mutex
	var subscribers []*websocket.Conn
	logging.SetLevel(logging.LevelError)
	upgrader := websocket.NewUpgrader()
	upgrader.KeepaliveTime = 0 // it would reset a timer for each message
	upgrader.OnMessage(func(from *websocket.Conn, kind websocket.MessageType, p []byte) {
		if !broadcast {
			work.Check(from.WriteMessage(kind, p))
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for _, c := range subscribers {
			work.Check(c.WriteMessage(kind, p))
		}
	})
	ln := work.Must(net.Listen("tcp", work.Loopback))
	upgrader.Engine = nbhttp.NewEngine(nbhttp.Config{
		Network: "tcp", Addrs: []string{ln.Addr().String()}, Listen: func(string, string) (net.Listener, error) { return ln, nil },
		NPoller: 1, IOMod: nbhttp.IOModNonBlocking, ReleaseWebsocketPayload: true, ServerExecutor: func(f func()) { f() },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c := work.Must(upgrader.Upgrade(w, r, nil))
			if broadcast {
				mu.Lock()
				defer mu.Unlock()
				subscribers = append(subscribers, c)
				work.Check(c.WriteMessage(websocket.BinaryMessage, work.Greeting))
			}
		}),
	})
	work.Check(upgrader.Engine.Start())
	work.Listening(ln.Addr().String())
	upgrader.Engine.Wait()
}
