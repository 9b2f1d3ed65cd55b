package main

import (
	"iter"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("http", work.ServeHTTP)
	work.Register("start", func() { work.Measure(goroutines).Report() })
	work.Register("switch", func() {
		if work.On("pull") {
			work.Measure(pull).Report()
		} else {
			work.Measure(roundTrips).Report()
		}
	})
}

func goroutines(n int) {
	results, finished := make(chan int, 1), 0
	body := func() { results <- work.UseStack() }
	for range n {
		go body()
		finished += <-results
	}
	work.Expect("goroutines", finished, n)
}

func roundTrips(n int) {
	there, back := make(chan int), make(chan int)
	defer close(there)
	go func() {
		for v := range there {
			back <- v + 1
		}
	}()
	trips := 0
	for range n {
		there <- trips
		trips = <-back
	}
	work.Expect("round trips", trips, n)
}

func pull(n int) {
	next, stop := iter.Pull(func(yield func(int) bool) {
		for yield(1) {
		}
	})
	defer stop()
	turns := 0
	for range n {
		v, _ := next()
		turns += v
	}
	work.Expect("turns", turns, n)
}
