package main

import (
	"context"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
	"github.com/evloop/evloop/evhttp"
)

func init() { work.Register("web", web) }

func web() {
	l := work.Must(evloop.New(nil))
	server := evhttp.NewServer(l, work.Site(), &evhttp.Options{OnLoop: work.On("onloop")})
	var ln *evloop.Listener
	if work.On("tls") {
		ln = work.Must(l.ListenTLS("tcp", work.Loopback, work.TLSConfig(), server.Accept))
	} else {
		ln = work.Must(l.Listen("tcp", work.Loopback, server.Accept))
	}
	work.Listening(ln.Addr().String())
	work.Check(l.Run(context.Background()))
}
