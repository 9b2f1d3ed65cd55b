package main

import (
	"context"
	"crypto/sha256"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("switch", func() {
		if work.On("chan") {
			chanRoundTrips()
		} else {
			taskSwitch()
		}
	})
	work.Register("start", taskStart)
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

func chanRoundTrips() {
	l := newLoop()
	work.Measure(func(n int) {
		there, back := evloop.NewChan[int](l, 0), evloop.NewChan[int](l, 0)
		l.Async(context.Background(), func(t *evloop.Task) error {
			for range n {
				v, err := there.Recv(t)
				if err == nil {
					err = back.Send(t, v+1)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}, work.Check)
		trips := 0
		l.Async(context.Background(), func(t *evloop.Task) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = there.Send(t, trips)
				if err == nil {
					trips, err = back.Recv(t)
				}
			}
			return err
		}, work.Check)
		run(l)
		work.Expect("round trips", trips, n)
	}).Report()
}

// taskStart starts each task from the done of the one before.
func taskStart() {
	l := newLoop()
	work.Measure(func(n int) {
		finished := 0
		body := func(*evloop.Task) error {
			finished += work.UseStack()
			return nil
		}
		var next func(error)
		next = func(err error) {
			work.Check(err)
			if finished < n {
				l.Async(context.Background(), body, next)
			}
		}
		next(nil)
		run(l)
		work.Expect("tasks", finished, n)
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
