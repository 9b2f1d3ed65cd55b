// Command gnet serves the stream benchmarks on gnet. The harness builds it with the tag poll_opt.
// The other tag, gc_opt, is left off: it makes closing a connection several times dearer.
package main

import (
	"net"
	"os"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.RegisterServices(func(service work.Service) {
		// With ReusePort the one loop accepts for itself; otherwise a second one would share its core.
		work.Check(gnet.Run(&server{Service: service}, "tcp://"+work.Loopback,
			gnet.WithNumEventLoop(1), gnet.WithReusePort(true), gnet.WithLogger(errorsOnly{logging.GetDefaultLogger()})))
	})
	work.Main()
}

// errorsOnly keeps gnet's start-up notice off standard output, which the harness reads.
type errorsOnly struct{ logging.Logger }

func (errorsOnly) Infof(string, ...any) {}

type server struct {
	gnet.BuiltinEventEngine
	work.Service
	subscribers []gnet.Conn
}

func (s *server) OnBoot(engine gnet.Engine) gnet.Action {
	file := os.NewFile(uintptr(work.Must(engine.Dup())), "listener")
	ln := work.Must(net.FileListener(file))
	addr := ln.Addr().String()
	work.Check(ln.Close())
	work.Check(file.Close())
	work.Listening(addr)
	return gnet.None
}

func (s *server) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	if !s.Fanout {
		return nil, gnet.None
	}
	s.subscribers = append(s.subscribers, c)
	return work.Greeting, gnet.None
}

func (s *server) OnTraffic(c gnet.Conn) gnet.Action {
	for n := s.Cut(c.InboundBuffered()); n > 0; n = s.Cut(c.InboundBuffered()) {
		p := work.Must(c.Next(n))
		if s.Fanout {
			for _, to := range s.subscribers {
				work.Must(to.Write(p))
			}
			continue
		}
		if work.Must(c.Write(p)); s.Once {
			return gnet.Close
		}
	}
	return gnet.None
}
