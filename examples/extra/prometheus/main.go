// Prometheus exports the stats of a loop, which it gives a little work to show.
//
//	go run ./prometheus [-addr 127.0.0.1:9464]
//	curl http://127.0.0.1:9464/metrics
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/evloop/evloop"
)

func main() {
	log.SetFlags(0)
	addr := flag.String("addr", "127.0.0.1:9464", "address to serve /metrics on")
	flag.Parse()
	ln, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	log.Printf("serving http://%s/metrics; press Ctrl-C to stop", ln.Addr())
	if err := run(ctx, ln); err != nil {
		log.Fatal(err)
	}
}

// run serves on ln until ctx ends.
func run(ctx context.Context, ln net.Listener) error {
	loop, err := evloop.New(&evloop.Options{MeasureLag: true})
	if err != nil {
		return err
	}
	loop.Every(100*time.Millisecond, func() { overfillPool(ctx, loop) })

	// The server is package net/http's, off the loop, so that it can report a stall.
	server := &http.Server{Handler: metricsHandler(loop), ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(ln)
		loop.Stop()
	}()
	runErr := except(loop.Run(ctx), ctx.Err())
	return errors.Join(runErr, server.Close(), except(<-served, http.ErrServerClosed), loop.Close())
}

func metricsHandler(loop *evloop.Loop) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{loop})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// overfillPool starts one more blocking job than there are slots.
func overfillPool(ctx context.Context, loop *evloop.Loop) {
	for range loop.Stats().Pool.Blocking.Slots + 1 {
		evloop.Submit(ctx, loop, func(context.Context) (struct{}, error) {
			time.Sleep(20 * time.Millisecond)
			return struct{}{}, nil
		}, nil)
	}
}

// except drops an error that is expected.
func except(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
