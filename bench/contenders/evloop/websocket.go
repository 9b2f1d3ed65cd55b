package main

import (
	"net/http"

	"github.com/evloop/evloop/bench/internal/work"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evws"
)

func init() { work.RegisterWebSocket(serveWebSocket) }

func serveWebSocket(broadcast bool) {
	var subscribers []*evws.Conn
	publish := func(kind evws.Kind, p []byte) {
		message := work.Must(evws.Prepare(kind, p))
		for _, c := range subscribers {
			work.Check(c.SendPrepared(message))
		}
	}
	l := newLoop()
	handler := evws.Handler(l, nil, func(c *evws.Conn, _ *http.Request) {
		if !broadcast {
			c.OnMessage(func(kind evws.Kind, p []byte) { work.Check(c.Send(kind, p)) })
			return
		}
		subscribers = append(subscribers, c)
		c.OnMessage(publish)
		work.Check(c.Send(evws.Binary, work.Greeting))
	})
	serve(l, evhttp.NewServer(l, handler, nil).Accept)
}
