package work

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
	"time"
)

// Loopback is where every server listens.
const Loopback = "127.0.0.1:0"

// Listening tells the harness the server's port. From then on the program reports its allocations on
// SIGUSR1, and finishes its profile and exits on SIGTERM.
func Listening(addr string) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM)
	go func() {
		for <-signals == syscall.SIGUSR1 {
			fmt.Printf("heap allocs=%d\n", mallocs())
		}
		pprof.StopCPUProfile()
		os.Exit(0)
	}()
	fmt.Printf("listening port=%d\n", Must(netip.ParseAddrPort(addr)).Port())
}

// TLSConfig returns a server's settings with a throwaway certificate.
func TLSConfig() *tls.Config {
	public, private, err := ed25519.GenerateKey(nil)
	Check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der := Must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
}

// Sink returns the address of a listener in this process that closes each connection once its
// client has.
func Sink() string {
	config := net.ListenConfig{KeepAlive: -1}
	ln := Must(config.Listen(context.Background(), "tcp", Loopback))
	go func() {
		for buffer := make([]byte, 1); ; {
			conn := Must(ln.Accept())
			_, _ = conn.Read(buffer) // it ends with the client's reset
			Check(conn.Close())
		}
	}()
	return ln.Addr().String()
}

// Greeting is what a fan-out server sends to a connection once it has subscribed it.
var Greeting = []byte{'+'}

// A Service says what a stream server does with its input. The workloads are:
//
//	echo    send back whatever arrives
//	reply   send back each message of Size bytes
//	fanout  send each message to every connection
//	once    send back one message, then close
type Service struct {
	Size         int
	Batch        bool // one write for all the whole messages at hand
	Fanout, Once bool
}

// RegisterServices registers the four stream workloads for a peer that has one handler for them all.
func RegisterServices(serve func(Service)) {
	Register("echo", func() { serve(Service{Size: 1, Batch: true}) })
	Register("reply", func() { serve(Service{Size: Int("size"), Batch: On("batch")}) })
	Register("fanout", func() { serve(Service{Size: Int("size"), Batch: On("batch"), Fanout: true}) })
	Register("once", func() { serve(Service{Size: Int("size"), Once: true}) })
}

// Cut returns how many of the available bytes go into the next write: 0 if no message is whole yet.
func (s Service) Cut(available int) int {
	switch {
	case available < s.Size:
		return 0
	case s.Batch:
		return available - available%s.Size
	}
	return s.Size
}
