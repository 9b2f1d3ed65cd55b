package main

import (
	"context"
	"crypto/sha256"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("switch", taskSwitch)
	work.Register("hash", hash)
	work.Register("http", guest)
}

// taskSwitch awaits the cheapest thing that suspends a task: a tick queued on the loop.
func taskSwitch() {
	l := newLoop()
	var resume func(int, error)
	tick := func() { resume(1, nil) }
	start := func(_ context.Context, done func(int, error)) {
		resume = done
		l.NextTick(tick)
	}
	work.Measure(func(n int) {
		turns := 0
		l.Async(context.Background(), func(t *evloop.Task) error {
			for range n {
				turns += work.Must(evloop.Await(t, start))
			}
			return nil
		}, work.Check)
		run(l)
		work.Expect("turns", turns, n)
	}).Report()
}

func echoInTasks() {
	l, size := newLoop(), work.Int("size")
	serve(l, func(s *evloop.Stream) {
		conn := s.Conn()
		l.Async(context.Background(), func(*evloop.Task) error {
			for buffer := make([]byte, size); ; {
				n, err := conn.Read(buffer)
				if err != nil {
					return conn.Close()
				}
				work.Must(conn.Write(buffer[:n]))
			}
		}, nil)
	})
}

// hash is an echo server on a group of loops that computes before each reply.
func hash() {
	group, hashes := work.Must(evloop.NewGroup(&evloop.GroupOptions{Loops: work.Int("loops")})), work.Int("hashes")
	var addr string
	work.Check(group.Start(func(l *evloop.Loop, _ int) error {
		addr = listen(l, func(s *evloop.Stream) {
			var sum [sha256.Size]byte
			s.OnData(func(p []byte) int {
				for range hashes {
					sum = sha256.Sum256(sum[:])
				}
				return work.Must(s.Write(p))
			})
		}).Addr().String()
		return nil
	}))
	work.Listening(addr)
	work.Check(group.Wait())
}

// guest serves net/http beside a loop that has nothing to do.
func guest() {
	l := newLoop()
	defer l.Hold()()
	go run(l)
	work.ServeHTTP()
}
