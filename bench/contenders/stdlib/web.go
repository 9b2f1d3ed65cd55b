package main

import (
	"crypto/tls"
	"net"
	"net/http"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() { work.Register("web", web) }

func web() {
	ln := work.Must(net.Listen("tcp", work.Loopback))
	if work.On("tls") {
		ln = tls.NewListener(ln, work.TLSConfig())
	}
	work.Listening(ln.Addr().String())
	work.Check(http.Serve(ln, work.Site()))
}
