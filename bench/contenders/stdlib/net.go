package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.RegisterServices(serve)
	work.Register("proxy", proxy)
	work.Register("udp", udp)
	work.Register("dials", dials)
}

func listen() net.Listener {
	// Keep-alive is off, as it is by default in the other peers: it costs four system calls a connection.
	config := net.ListenConfig{KeepAlive: -1}
	ln := work.Must(config.Listen(context.Background(), "tcp", work.Loopback))
	if work.On("tls") {
		ln = tls.NewListener(ln, work.TLSConfig())
	}
	work.Listening(ln.Addr().String())
	return ln
}

// A server gives each connection a goroutine, and a buffer that just fits a burst of requests.
type server struct {
	work.Service
	bufferSize int

	mu          sync.Mutex
	subscribers []net.Conn
}

func serve(service work.Service) {
	s := &server{Service: service, bufferSize: cmp.Or(work.Int("buffer"), work.Int("size")*max(1, work.Int("depth")))}
	for ln := listen(); ; {
		go s.handle(work.Must(ln.Accept()))
	}
}

func (s *server) handle(conn net.Conn) {
	defer conn.Close()
	if s.Fanout {
		s.mu.Lock()
		s.subscribers = append(s.subscribers, conn)
		s.mu.Unlock()
		work.Must(conn.Write(work.Greeting))
	}
	buffer, kept := make([]byte, s.bufferSize), 0
	for {
		n, err := conn.Read(buffer[kept:])
		if err != nil {
			return
		}
		p := buffer[:kept+n]
		for n := s.Cut(len(p)); n > 0; n = s.Cut(len(p)) {
			s.send(conn, p[:n])
			if p = p[n:]; s.Once {
				return
			}
		}
		kept = copy(buffer, p)
	}
}

func (s *server) send(from net.Conn, p []byte) {
	if !s.Fanout {
		work.Must(from.Write(p))
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.subscribers {
		work.Must(conn.Write(p))
	}
}

// proxy joins connections in pairs as they arrive. Between TCP connections io.Copy splices.
func proxy() {
	forward := func(to, from net.Conn) { work.Must(io.Copy(to, from)) }
	for ln := listen(); ; {
		a, b := work.Must(ln.Accept()), work.Must(ln.Accept())
		go forward(a, b)
		go forward(b, a)
	}
}

func udp() {
	conn := work.Must(net.ListenUDP("udp", work.Must(net.ResolveUDPAddr("udp", work.Loopback))))
	work.Listening(conn.LocalAddr().String())
	for buffer := make([]byte, 1<<16); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		work.Check(err)
		work.Must(conn.WriteToUDPAddrPort(buffer[:n], from))
	}
}

// dials resets each connection, as evloop's side does, so that no port is left in TIME_WAIT.
func dials() {
	addr := work.Sink()
	work.Measure(func(n int) {
		var started atomic.Int64
		var lanes sync.WaitGroup
		for range work.Int("flight") {
			lanes.Go(func() {
				for started.Add(1) <= int64(n) {
					conn := work.Must(net.Dial("tcp", addr)).(*net.TCPConn)
					work.Check(conn.SetLinger(0))
					work.Check(conn.Close())
				}
			})
		}
		lanes.Wait()
	}).Report()
}
