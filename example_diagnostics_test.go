package evloop_test

import (
	"context"
	"fmt"
	"log"
	"path"
	"time"

	"github.com/evloop/evloop"
)

func ExampleStats() {
	loop, err := evloop.New(&evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 2})})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.AfterFunc(time.Hour, func() {})
	for range 5 {
		evloop.Submit(context.Background(), loop, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		}, nil)
	}

	stats := loop.Stats()
	fmt.Println(stats.Handles)
	fmt.Println(stats.Pool.Blocking.Waited, "jobs found all", stats.Pool.Blocking.Slots, "slots taken")
	// Output:
	// map[timer:1]
	// 3 jobs found all 2 slots taken
}

func ExampleLag() {
	loop, err := evloop.New(&evloop.Options{MeasureLag: true})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Immediate(func() { time.Sleep(10 * time.Millisecond) })
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("stalled:", loop.Stats().Lag.Max >= 10*time.Millisecond)
	// Output: stalled: true
}

func ExampleWatchdog() {
	reported := make(chan struct{})
	loop, err := evloop.New(&evloop.Options{Watchdog: &evloop.Watchdog{
		Threshold: 10 * time.Millisecond,
		OnStall: func(s evloop.Stall) {
			fmt.Println("stuck in", s.Phase, "at", path.Base(s.Func.File))
			close(reported)
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.AfterFunc(0, func() { <-reported }) // a callback should never wait
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: stuck in timers at example_diagnostics_test.go
}

func ExampleTracer() {
	loop, err := evloop.New(&evloop.Options{Tracer: &evloop.Tracer{
		OnPhase: func(tick uint64, phase evloop.Phase) (end func()) {
			fmt.Println("tick", tick, phase)
			return nil
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Immediate(func() { loop.AfterFunc(0, func() {}) })
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// tick 1 poll
	// tick 1 check
	// tick 1 timers
}

func heartbeat() {}

func ExampleLoop_WhyAlive() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Every(time.Second, heartbeat)
	for _, reason := range loop.WhyAlive() {
		fmt.Println(reason.Kind, path.Base(reason.Func.Name))
	}
	// Output: timer evloop_test.heartbeat
}
