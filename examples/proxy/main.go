// Proxy forwards TCP connections to another address, and can terminate TLS on the way.
//
//	go run ./examples/proxy -to 127.0.0.1:7007
//	go run ./examples/proxy -to 127.0.0.1:7007 -cert cert.pem -key key.pem
//
// Each direction is one PipeTo, which reads no faster than the other side takes the
// bytes, passes a half-close on, and resets both sides if either fails.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

var (
	addr     = flag.String("addr", "127.0.0.1:7008", "`address` to listen on")
	upstream = flag.String("to", "127.0.0.1:7007", "`address` to forward to")
	idle     = flag.Duration("idle", 5*time.Minute, "drop a connection that is silent for this long; 0 for never")
	certFile = flag.String("cert", "", "serve TLS with the certificate in this PEM `file`")
	keyFile  = flag.String("key", "", "PEM `file` with the certificate's key")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if _, _, err := net.SplitHostPort(*upstream); err != nil {
		return fmt.Errorf("-to: %w", err)
	}
	loop, err := evloop.New(&evloop.Options{Dialer: &net.Dialer{Timeout: 10 * time.Second}})
	if err != nil {
		return err
	}
	defer loop.Close()
	ln, err := listen(loop, func(client *evloop.Stream) { forward(ctx, loop, client) })
	if err != nil {
		return err
	}
	fmt.Println("listening on", ln.Addr())
	return loop.Run(ctx)
}

func listen(loop *evloop.Loop, onAccept func(*evloop.Stream)) (*evloop.Listener, error) {
	if *certFile == "" && *keyFile == "" {
		return loop.Listen("tcp", *addr, onAccept)
	}
	if *certFile == "" || *keyFile == "" {
		return nil, errors.New("TLS needs both -cert and -key")
	}
	cert, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		return nil, err
	}
	return loop.ListenTLS("tcp", *addr, &tls.Config{Certificates: []tls.Certificate{cert}}, onAccept)
}

// forward connects client to the upstream. Until then its input waits in the kernel.
func forward(ctx context.Context, loop *evloop.Loop, client *evloop.Stream) {
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			log.Printf("%v: %v", client.RemoteAddr(), err)
		}
	}
	loop.Dial(ctx, "tcp", *upstream, func(server *evloop.Stream, err error) {
		if err != nil {
			report(err)
			client.Abort()
			return
		}
		client.OnClose(report)
		client.SetIdleTimeout(*idle)
		server.SetIdleTimeout(*idle)
		client.PipeTo(ctx, server, nil)
		server.PipeTo(ctx, client, nil)
	})
}
