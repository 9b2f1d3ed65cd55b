//go:build amd64 || arm64

// Command netpoll serves the stream benchmarks on cloudwego/netpoll, with one poller and its
// reader and writer that avoid copying.
package main

import (
	"context"
	"sync"

	"github.com/cloudwego/netpoll"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.RegisterServices(serve)
	work.Main()
}

type server struct {
	work.Service
	mu          sync.Mutex // callbacks run on a pool of goroutines
	subscribers []netpoll.Connection
}

func serve(service work.Service) {
	s := &server{Service: service}
	work.Check(netpoll.Configure(netpoll.Config{PollerNum: 1}))
	var options []netpoll.Option
	if s.Fanout {
		options = append(options, netpoll.WithOnConnect(s.subscribe))
	}
	loop := work.Must(netpoll.NewEventLoop(s.onRequest, options...))
	ln := work.Must(netpoll.CreateListener("tcp", work.Loopback))
	work.Listening(ln.Addr().String())
	work.Check(loop.Serve(ln))
}

func (s *server) subscribe(ctx context.Context, c netpoll.Connection) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, c)
	write(c, work.Greeting)
	return ctx
}

// onRequest is called again while input remains. Next waits for the rest of a message.
func (s *server) onRequest(_ context.Context, c netpoll.Connection) error {
	in := c.Reader()
	p, err := in.Next(max(s.Size, s.Cut(in.Len())))
	if err != nil {
		return err
	}
	if s.Fanout {
		s.mu.Lock()
		for _, to := range s.subscribers {
			write(to, p)
		}
		s.mu.Unlock()
	} else {
		write(c, p)
	}
	if s.Once {
		return c.Close()
	}
	return in.Release()
}

func write(c netpoll.Connection, p []byte) {
	out := c.Writer()
	work.Must(out.WriteBinary(p))
	work.Check(out.Flush())
}
