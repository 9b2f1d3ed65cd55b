package evloop_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/evloop/evloop"
)

func ExampleLoop() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.AfterFunc(time.Millisecond, func() {
		fmt.Println("timer")
		loop.Immediate(func() { fmt.Println("immediate") })
		loop.Microtask(func() { fmt.Println("microtask") })
		loop.NextTick(func() { fmt.Println("tick") })
	})

	// Run returns once nothing is left to do.
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// timer
	// tick
	// microtask
	// immediate
}

// Goroutines share state that the loop owns, without a lock.
func ExampleLoop_Call() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	ctx := context.Background()

	visits := 0
	release := loop.Hold() // without it Run would find no work and return
	go func() {
		defer release()
		var visitors sync.WaitGroup
		for range 100 {
			visitors.Go(func() {
				if err := loop.Call(ctx, func() { visits++ }); err != nil {
					log.Print(err)
				}
			})
		}
		visitors.Wait()
	}()

	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(visits)
	// Output: 100
}

// A watchdog barks when the heartbeats stop. In virtual time the hour passes at once.
func ExampleTimer() {
	loop, err := evloop.New(&evloop.Options{VirtualTime: true})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	start := loop.Now()
	say := func(what string) { fmt.Println(loop.Now().Sub(start), what) }

	watchdog := loop.AfterFunc(30*time.Minute, func() { say("silence") })
	heartbeat := loop.Every(15*time.Minute, func() {
		say("beat")
		watchdog.Reset(30 * time.Minute)
	})
	loop.AfterFunc(40*time.Minute, func() { heartbeat.Stop() })

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 15m0s beat
	// 30m0s beat
	// 1h0m0s silence
}

// An idle hook does a long task a piece per tick, so that timers and I/O get their turns.
func ExampleHook() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	pieces := []string{"first", "second"}
	var idle *evloop.Hook
	idle = loop.NewIdle(func() {
		fmt.Println(pieces[0], "piece")
		if pieces = pieces[1:]; len(pieces) == 0 {
			idle.Stop()
		}
	})
	// Unreferenced, this hook does not keep the loop running.
	loop.NewCheck(func() { fmt.Println("polled") }).Unref()

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// first piece
	// polled
	// second piece
	// polled
}

// An immediate turns all the changes of one tick into one save.
func ExampleImmediate() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	var items []string
	var save *evloop.Immediate
	add := func(item string) {
		items = append(items, item)
		if save != nil {
			save.Stop()
		}
		save = loop.Immediate(func() { fmt.Println("saved", items) })
	}
	add("bread")
	add("milk")

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: saved [bread milk]
}

func ExampleSubmit() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	ctx := context.Background()

	evloop.Submit(ctx, loop, func(context.Context) (os.FileInfo, error) {
		return os.Stat(os.TempDir()) // on the pool
	}, func(info os.FileInfo, err error) {
		if err != nil { // back on the loop
			log.Fatal(err)
		}
		fmt.Println("directory:", info.IsDir())
	})
	fmt.Println("submitted")

	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// submitted
	// directory: true
}

// With one slot and room for one job to wait, a third job is refused.
func ExamplePool() {
	pool := evloop.NewPool(&evloop.PoolOptions{Size: 1, Queue: 1})
	loop, err := evloop.New(&evloop.Options{Pool: pool})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	ctx := context.Background()

	submitted := make(chan struct{})
	for job := 1; job <= 3; job++ {
		evloop.Submit(ctx, loop, func(context.Context) (string, error) {
			<-submitted
			return "ok", nil
		}, func(result string, err error) {
			if err != nil {
				result = err.Error()
			}
			fmt.Println("job", job, result)
		})
	}
	close(submitted)

	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// job 3 evloop: queue is full
	// job 1 ok
	// job 2 ok
}

// Under virtual time a day passes at once.
func ExampleOptions() {
	loop, err := evloop.New(&evloop.Options{VirtualTime: true})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	began := loop.Now()
	loop.AfterFunc(24*time.Hour, func() { fmt.Println(loop.Now().Sub(began)) })
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: 24h0m0s
}

// Every kind of handle is unreferenced and closed in the same way.
func ExampleHandle() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	for _, h := range []evloop.Handle{loop.Every(time.Hour, func() {}), loop.NewCheck(func() {})} {
		h.Unref() // it no longer keeps the loop alive
		h.OnClose(func(err error) { fmt.Printf("%T closed: %v\n", h, err) })
		loop.Immediate(func() { h.Close() })
	}
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// *evloop.Hook closed: <nil>
	// *evloop.Timer closed: <nil>
}

func ExampleEvents() {
	events := evloop.Readable | evloop.Writable
	fmt.Println(events)
	fmt.Println(events &^ evloop.Writable) // what to watch once there is nothing left to write
	// Output:
	// Readable|Writable
	// Readable
}

func ExamplePanicError() {
	loop, err := evloop.New(&evloop.Options{
		OnPanic: func(err *evloop.PanicError) { fmt.Println("recovered:", err.Value) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Immediate(func() { panic("oops") })
	loop.Immediate(func() { fmt.Println("the loop carries on") })
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// recovered: oops
	// the loop carries on
}

// One job runs, one waits, and the third is refused.
func ExamplePoolOptions() {
	pool := evloop.NewPool(&evloop.PoolOptions{Size: 1, Queue: 1})
	loop, err := evloop.New(&evloop.Options{Pool: pool})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	ctx := context.Background()
	evloop.Submit(ctx, loop, untilCancelled, nil)
	evloop.Submit(ctx, loop, untilCancelled, nil)
	evloop.Submit(ctx, loop, untilCancelled, func(_ int, err error) {
		fmt.Println(err)
		loop.Stop()
	})
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: evloop: queue is full
}
