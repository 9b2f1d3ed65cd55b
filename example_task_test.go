package evloop_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"time"

	"github.com/evloop/evloop"
)

func ExampleTask() {
	loop, err := evloop.New(&evloop.Options{VirtualTime: true})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	var ready []string // tasks take turns, so it needs no lock
	loop.Async(context.Background(), func(t *evloop.Task) error {
		cook := func(dish string, d time.Duration) *evloop.Task {
			return loop.Async(t.Context(), func(t *evloop.Task) error {
				err := t.Sleep(d)
				ready = append(ready, dish)
				return err
			}, nil)
		}
		return t.Wait(cook("stew", time.Hour), cook("rice", 20*time.Minute))
	}, func(err error) { fmt.Println(ready, err) })

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output: [rice stew] <nil>
}

func ExampleAwait() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Async(context.Background(), func(t *evloop.Task) error {
		text, err := evloop.Await(t, func(ctx context.Context, done func([]byte, error)) {
			loop.ReadFile(ctx, "go.mod", done)
		})
		if err != nil {
			return err
		}
		fmt.Println(strings.Fields(string(text))[0])
		return nil
	}, func(err error) { fmt.Println("done:", err) })

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output:
	// module
	// done: <nil>
}

func ExampleTask_WaitAny() {
	loop, err := evloop.New(&evloop.Options{VirtualTime: true})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Async(context.Background(), func(t *evloop.Task) error {
		mirror := func(latency time.Duration) *evloop.Task {
			return loop.Async(t.Context(), func(t *evloop.Task) error { return t.Sleep(latency) }, nil)
		}
		far, near := mirror(time.Minute), mirror(time.Second)
		fmt.Println(t.WaitAny(far, near))
		far.Cancel()
		return t.Wait(far)
	}, func(err error) { fmt.Println(err) })

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output:
	// 1 <nil>
	// context canceled
}

func ExampleChan() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	words := evloop.NewChan[string](loop, 1)
	loop.Async(context.Background(), func(t *evloop.Task) error {
		defer words.Close()
		for word := range strings.FieldsSeq("one at a time") {
			if err := words.Send(t, word); err != nil {
				return err
			}
		}
		return nil
	}, nil)
	loop.Async(context.Background(), func(t *evloop.Task) error {
		for {
			word, err := words.Recv(t)
			if err != nil {
				return err
			}
			fmt.Print(word, ", ")
		}
	}, func(err error) { fmt.Println(err) })

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output: one, at, a, time, EOF
}

func ExampleLoop_WithTimeout() {
	loop, err := evloop.New(&evloop.Options{VirtualTime: true})
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	start := loop.Now()
	ctx, cancel := loop.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	loop.Async(ctx, func(t *evloop.Task) error { return t.Sleep(time.Hour) }, func(err error) {
		fmt.Println(err, "after", loop.Now().Sub(start))
	})

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output: context deadline exceeded after 1m0s
}

func ExampleLoop_OnCancel() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	task := loop.Async(context.Background(), func(t *evloop.Task) error {
		return t.Await(func(ctx context.Context, done func(error)) {
			timer := loop.AfterFunc(time.Hour, func() { done(nil) })
			loop.OnCancel(ctx, func(err error) {
				timer.Stop()
				done(err)
			})
		})
	}, func(err error) { fmt.Println(err) })
	loop.Immediate(task.Cancel)

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output: context canceled
}

func ExampleAwaitCompute() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Async(context.Background(), func(t *evloop.Task) error {
		n, err := evloop.AwaitCompute(t, func(context.Context) (int, error) {
			return strings.Count(strings.Repeat("off the loop ", 1000), "o"), nil
		})
		fmt.Println(n)
		return err
	}, nil)

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output: 3000
}

func ExampleStream_Conn() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	ctx := context.Background()
	ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		loop.Async(ctx, func(*evloop.Task) error {
			conn := s.Conn()
			defer conn.Close()
			if err := conn.SetDeadline(loop.Now().Add(time.Minute)); err != nil {
				return err
			}
			line, err := bufio.NewReader(conn).ReadString('\n')
			if err == nil {
				_, err = io.WriteString(conn, strings.ToUpper(line))
			}
			return err
		}, nil)
	})
	if err != nil {
		log.Print(err)
		return
	}

	loop.Async(ctx, func(t *evloop.Task) error {
		defer ln.Close()
		s, err := evloop.Await(t, func(ctx context.Context, done func(*evloop.Stream, error)) {
			loop.Dial(ctx, "tcp", ln.Addr().String(), done)
		})
		if err != nil {
			return err
		}
		conn := s.Conn()
		defer conn.Close()
		fmt.Fprintln(conn, "hello")
		reply, err := io.ReadAll(conn)
		fmt.Print(string(reply))
		return err
	}, nil)

	if err := loop.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output: HELLO
}

func ExampleLoop_Shutdown() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	loop.Every(time.Second, func() {}) // does not hold the shutdown up
	loop.Async(context.Background(), func(t *evloop.Task) error {
		loop.Shutdown(time.Minute) // usually from a signal's callback
		return t.Sleep(10 * time.Millisecond)
	}, func(err error) { fmt.Println("task:", err) })
	loop.OnShutdown(func() { fmt.Println("shutting down") })

	fmt.Println("Run:", loop.Run(context.Background()))
	// Output:
	// shutting down
	// task: <nil>
	// Run: <nil>
}

func ExampleGroup() {
	group, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 2})
	if err != nil {
		log.Fatal(err)
	}
	addrs := make(chan net.Addr, 1)
	err = group.Start(func(loop *evloop.Loop, id int) error {
		ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
			fmt.Fprintln(s, "hello from loop", id)
			_ = s.Close()
		})
		if err != nil {
			return err
		}
		select {
		case addrs <- ln.Addr(): // the same for every loop
		default:
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}

	addr := <-addrs
	for range 3 {
		conn, err := net.Dial("tcp", addr.String())
		if err != nil {
			log.Fatal(err)
		}
		reply, _ := io.ReadAll(conn)
		fmt.Print(string(reply))
		_ = conn.Close()
	}
	group.Shutdown(time.Minute)
	fmt.Println(group.Wait())
	// Output:
	// hello from loop 0
	// hello from loop 1
	// hello from loop 0
	// <nil>
}

// A loop that dies of a panic is reported and replaced.
func ExampleGroupOptions() {
	group, err := evloop.NewGroup(&evloop.GroupOptions{
		Loops:   1,
		OnCrash: func(id int, _ error) { fmt.Println("loop", id, "crashed") },
	})
	if err != nil {
		log.Fatal(err)
	}
	starts := 0
	err = group.Start(func(loop *evloop.Loop, id int) error {
		fmt.Println("loop", id, "starts")
		if starts++; starts == 1 {
			loop.Immediate(func() { panic("oops") })
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(group.Wait())
	// Output:
	// loop 0 starts
	// loop 0 crashed
	// loop 0 starts
	// <nil>
}
