package evloop_test

import (
	"context"
	"fmt"
	"log"
	"path"
	"strings"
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
		evloop.Submit(context.Background(), loop, untilCancelled, nil)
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

// A hold is named after the function that took it.
func ExampleReason() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	release := loop.Hold()
	reason := loop.WhyAlive()[0]
	fmt.Println(reason.Kind, path.Base(reason.Func.Name))
	release()
	fmt.Println(loop.WhyAlive())
	// Output:
	// hold evloop_test.ExampleReason
	// []
}

func ExampleFunc() {
	loop, err := evloop.New(&evloop.Options{Tracer: &evloop.Tracer{
		OnCallback: func(_ evloop.Phase, fn evloop.Func) (end func()) {
			fmt.Println(path.Base(fn.Name), "in", path.Base(fn.File))
			return nil
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Immediate(heartbeat)
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: evloop_test.heartbeat in example_diagnostics_test.go
}

func ExamplePhase() {
	for phase := evloop.PhasePending; phase <= evloop.PhaseTimers; phase++ {
		fmt.Println(phase)
	}
	// Output:
	// pending
	// idle
	// prepare
	// poll
	// check
	// close
	// timers
}

// The report says where the callback is stuck, while it still is.
func ExampleStall() {
	stalls := make(chan evloop.Stall, 8)
	loop, err := evloop.New(&evloop.Options{Watchdog: &evloop.Watchdog{
		Threshold: 10 * time.Millisecond,
		OnStall:   func(s evloop.Stall) { stalls <- s },
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Immediate(func() {
		stall := <-stalls // a callback should never wait
		fmt.Println(stall.Phase, strings.Contains(stall.Stack, "ExampleStall"))
	})
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: check true
}

func ExampleJobStats() {
	loop, err := evloop.New(&evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1})})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	for range 3 {
		evloop.Submit(context.Background(), loop, untilCancelled, nil)
	}
	jobs := loop.Stats().Pool.Blocking
	fmt.Printf("%d slot; %d jobs found it taken\n", jobs.Slots, jobs.Waited)
	// Output: 1 slot; 2 jobs found it taken
}

// Each kind of job has its own slots.
func ExamplePoolStats() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	evloop.Compute(context.Background(), loop, func(context.Context) (evloop.PoolStats, error) {
		return loop.Stats().Pool, nil // any goroutine may ask
	}, func(pool evloop.PoolStats, _ error) {
		fmt.Println(pool.Blocking.Running, "blocking,", pool.Compute.Running, "computing")
	})
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: 0 blocking, 1 computing
}

func untilCancelled(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}
