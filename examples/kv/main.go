// Kv is a key-value server that speaks the Redis protocol. Every callback runs on one
// loop, so the keys, their timers and the subscriptions need no locks.
//
//	go run ./examples/kv
//	redis-cli set greeting hello ex 60
//
// It knows PING, ECHO, GET, SET with EX and PX, DEL, INCR, SUBSCRIBE, UNSUBSCRIBE,
// PUBLISH and QUIT, from a Redis client or typed into nc.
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
	addr := flag.String("addr", "127.0.0.1:6379", "`address` to listen on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *addr); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr string) error {
	// The largest request, and the reply that returns its value, must fit a stream.
	loop, err := evloop.New(&evloop.Options{MaxInput: 2 * maxRequest, MaxBacklog: 2 * maxRequest})
	if err != nil {
		return err
	}
	defer loop.Close()
	ln, err := loop.Listen("tcp", addr, newServer(loop).accept)
	if err != nil {
		return err
	}
	fmt.Println("listening on", ln.Addr())
	return loop.Run(ctx)
}
