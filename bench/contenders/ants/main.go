// Command ants runs the job benchmark on the ants goroutine pool. As on a loop, each result goes back
// to the goroutine that submits.
package main

import (
	"github.com/panjf2000/ants/v2"

	"github.com/evloop/evloop/bench/internal/work"
)

func main() {
	work.Register("jobs", jobs)
	work.Main()
}

func jobs() {
	flight := work.Int("flight")
	results := make(chan int, flight)
	pool := work.Must(ants.NewPoolWithFuncGeneric(work.Int("workers"), func(v int) { results <- v },
		ants.WithPreAlloc(true), ants.WithDisablePurge(true)))
	work.Measure(func(n int) {
		started, sum := 0, 0
		for finished := range n {
			for ; started < min(n, finished+flight); started++ {
				work.Check(pool.Invoke(1))
			}
			sum += <-results
		}
		work.Expect("jobs done", sum, n)
	}).Report()
}
