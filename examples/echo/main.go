// Echo is a TCP server that sends back whatever it receives.
//
//	go run ./examples/echo
//	nc 127.0.0.1 7007
//
// The defaults do the rest: a client that does not read stops being read from, and one
// that finishes sending still gets everything it is owed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/evloop/evloop"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7007", "`address` to listen on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *addr); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr string) error {
	loop, err := evloop.New(nil)
	if err != nil {
		return err
	}
	defer loop.Close()
	ln, err := loop.Listen("tcp", addr, func(s *evloop.Stream) {
		s.OnData(func(p []byte) int {
			n, _ := s.Write(p) // it fails only once the stream has closed
			return n
		})
	})
	if err != nil {
		return err
	}
	fmt.Println("listening on", ln.Addr())
	return loop.Run(ctx)
}
