// Embed is an ordinary net/http server with a loop inside: a message board that sends
// what is posted to its subscribers as server-sent events.
//
//	go run ./examples/embed
//	curl 127.0.0.1:8081/events
//	curl 127.0.0.1:8081/messages -d hello
//	curl 127.0.0.1:8081/stats
//
// The board belongs to the loop and has no lock: handlers reach it through Loop.Call.
// A subscriber's connection is hijacked and moves onto the loop, where it costs no
// goroutine. SIGTERM and Ctrl-C shut the server and the loop down together.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

const (
	grace      = 5 * time.Second
	maxBacklog = 4 << 20 // a subscriber that falls further behind is dropped
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("embed: ")
	addr := flag.String("addr", "127.0.0.1:8081", "`address` to listen on")
	flag.Parse()
	if _, _, err := net.SplitHostPort(*addr); err != nil || flag.NArg() > 0 {
		log.Print("usage: embed [-addr host:port]")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ln, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", ln.Addr())
	if err := serve(ctx, ln); err != nil {
		log.Fatal(err)
	}
}

// serve serves on ln until ctx ends.
func serve(ctx context.Context, ln net.Listener) error {
	loop, err := evloop.New(&evloop.Options{MaxBacklog: maxBacklog})
	if err != nil {
		return errors.Join(err, ln.Close())
	}
	server := &http.Server{Handler: routes(loop, newBoard(loop)), ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute}

	loop.Hold() // handlers may call at any time; a shutdown overrides the hold
	loopEnded := make(chan error, 1)
	go func() {
		err := loop.Run(context.Background())
		loopEnded <- errors.Join(err, loop.Close())
	}()
	serverEnded := make(chan error, 1)
	go func() { serverEnded <- server.Serve(ln) }()
	select {
	case err = <-serverEnded:
	case <-ctx.Done():
	}

	// The server goes first, because its last handlers still need the loop. It does not
	// wait for hijacked connections: those get what is left of the grace period.
	deadline := time.Now().Add(grace)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if late := server.Shutdown(ctx); late != nil {
		err = errors.Join(err, fmt.Errorf("requests were cut off: %w", late), server.Close())
	}
	loop.Shutdown(time.Until(deadline))
	return errors.Join(err, <-loopEnded)
}
