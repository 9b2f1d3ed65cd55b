package evsim_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
)

func ExampleSim() {
	s := evsim.New(1, &evsim.Options{MinLatency: 10 * time.Millisecond, MaxLatency: 10 * time.Millisecond})
	defer s.Close()

	s.Host("db", func(l *evloop.Loop) error {
		_, err := l.Listen("tcp", ":7000", func(c *evloop.Stream) { c.PipeTo(context.Background(), c, nil) })
		return err
	})
	s.Host("app", func(l *evloop.Loop) error {
		l.Dial(context.Background(), "tcp", "db:7000", func(c *evloop.Stream, err error) {
			if err != nil {
				log.Fatal(err)
			}
			l.AfterFunc(2*time.Second, func() { _, _ = c.Write([]byte("?")) })
			c.OnData(func(p []byte) int {
				fmt.Println("answered at", s.Elapsed())
				return len(p)
			})
			c.OnClose(func(error) { fmt.Println("reset at", s.Elapsed()) })
		})
		return nil
	})

	run := func(d time.Duration) {
		if err := s.Run(d); err != nil {
			log.Fatal(err)
		}
	}
	run(time.Second)
	s.Partition("app", "db")
	run(time.Hour)
	s.Heal("app", "db")
	run(time.Second)
	s.Crash("db")
	run(time.Second)
	// Output:
	// answered at 1h0m1.02s
	// reset at 1h0m2.01s
}

func ExampleOptions() {
	s := evsim.New(1, &evsim.Options{Trace: os.Stdout})
	defer s.Close()
	s.Host("clock", func(l *evloop.Loop) error {
		l.AfterFunc(time.Minute, func() { s.Tracef("it is %v", l.Now()) })
		return nil
	})
	fmt.Println(s.Run(time.Hour))
	// Output:
	// 0.000000000 clock starts
	// 60.000000000 clock timer
	// 60.000000000 - it is 2000-01-01 00:01:00 +0000 UTC
	// <nil>
}

func ExampleError() {
	s := evsim.New(7, nil)
	defer s.Close()
	s.Host("db", func(*evloop.Loop) error { return errors.New("no such table") })
	fmt.Println(s.Run(time.Hour))
	// Output: evsim: seed 7, host db, at 0s: start failed: no such table
}

func ExampleCheck() {
	var t *testing.T // a test's own
	evsim.Check(t, 100, &evsim.Options{Loss: 0.1}, func(s *evsim.Sim) error {
		s.Host("db", func(*evloop.Loop) error { return nil }) // the program under test
		if err := s.Run(time.Duration(s.Rand().IntN(1000)) * time.Millisecond); err != nil {
			return err
		}
		s.Restart("db")
		return s.Run(time.Minute)
	})
}
