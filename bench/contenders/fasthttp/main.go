// Command fasthttp gives the small reply of the HTTP benchmarks from fasthttp's own kind of handler.
package main

import (
	"net"

	"github.com/valyala/fasthttp"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.Register("web", func() {
		ln := work.Must(net.Listen("tcp", work.Loopback))
		server := fasthttp.Server{NoDefaultServerHeader: true, Handler: func(c *fasthttp.RequestCtx) {
			c.SetContentType("text/plain")
			c.SetBodyString(work.Hello)
		}}
		work.Listening(ln.Addr().String())
		work.Check(server.Serve(ln))
	})
	work.Main()
}
