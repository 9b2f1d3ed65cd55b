package main

import (
	"sync"
	"time"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("timers", timers)
	work.Register("reset", func() { work.PushBack(time.AfterFunc) })
	work.Register("post", post)
}

func timers() {
	next := work.Durations()
	work.Time(work.Int("n"), func(n int) {
		var unfired sync.WaitGroup
		unfired.Add(n)
		fire := unfired.Done
		for range n {
			time.AfterFunc(next(), fire)
		}
		unfired.Wait()
	}).Report()
}

func post() {
	work.Measure(func(n int) {
		queue := make(chan func(), 1<<16) // roomy, so that senders seldom park
		var ran work.Counter
		count := func() { ran.N++ }
		go func() {
			defer close(queue)
			work.Share(n, func(posts int) {
				for range posts {
					queue <- count
				}
			})
		}()
		for fn := range queue {
			fn()
		}
		work.Expect("posts run", ran.N, n)
	}).Report()
}
