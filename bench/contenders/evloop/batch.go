package main

import (
	"cmp"
	"context"
	"log"
	"slices"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() { work.Register("batch", batches) }

// operations are chosen by the parameter "op". Each prepares a batch and then calls its time method once.
var operations = map[string]func(*batch){}

// A batch is one operation at the size n, on a loop of its own.
type batch struct {
	*evloop.Loop
	n        int
	done     int    // the units of work finished
	count    func() // adds one to done
	values   work.Values
	cleanups []func()
}

// batches repeats a batch for a quarter of a sample, or once if it takes longer, and reports the median one.
func batches() {
	operation := operations[work.String("op")]
	if operation == nil {
		log.Fatalf("no such operation: %q", work.String("op"))
	}
	var all []work.Values
	for start := time.Now(); len(all) == 0 || time.Since(start) < work.Length()/4; {
		b := &batch{Loop: newLoop(), n: work.Int("n")}
		b.count = func() { b.done++ }
		operation(b)
		_ = b.Close() // some operations have closed it, or leave output that nobody reads
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		all = append(all, b.values)
	}
	slices.SortFunc(all, func(a, b work.Values) int { return cmp.Compare(a["ns"], b["ns"]) })
	all[len(all)/2].Report()
}

// afterwards arranges for fn to run once the batch's loop is closed.
func (b *batch) afterwards(fn func()) { b.cleanups = append(b.cleanups, fn) }

// timeOnly times fn, which must finish that many units of work.
func (b *batch) timeOnly(units int, fn func()) {
	b.values = work.Time(units, func(int) { fn() })
	work.Expect("units of work", b.done, units)
}

// time times start and then a run of the loop, which must finish n units of work between them.
func (b *batch) time(start func()) {
	b.timeOnly(b.n, func() {
		start()
		run(b.Loop)
	})
}

// timeEach is time for n calls of start.
func (b *batch) timeEach(start func()) {
	b.time(func() {
		for range b.n {
			start()
		}
	})
}

// add counts units of work, and ends the run with the last.
func (b *batch) add(units int) {
	if b.done += units; b.done == b.n {
		b.Stop()
	}
}

// succeeded is a done that counts one unit.
func (b *batch) succeeded(err error) {
	work.Check(err)
	b.done++
}

// timeRequests times n requests, as many at once as the parameter "flight" says, or else all.
// Their context can be cancelled with ctx=shared, and is the request's own with ctx=each.
func timeRequests[T any](b *batch, start func(ctx context.Context, done func(T, error))) {
	shared, own := context.Background(), work.String("ctx") == "each"
	if work.String("ctx") == "shared" {
		var cancel func()
		shared, cancel = context.WithCancel(shared)
		defer cancel()
	}
	flight := cmp.Or(work.Int("flight"), b.n)
	b.time(func() {
		startLanes(b.n, flight, &b.done, func(finish func()) func() {
			cancel := func() {}
			done := func(_ T, err error) {
				work.Check(err)
				cancel()
				finish()
			}
			return func() {
				ctx := shared
				if own {
					ctx, cancel = context.WithCancel(shared)
				}
				start(ctx, done)
			}
		})
	})
}

// collect returns the results of n calls.
func collect[T any](n int, next func() T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = next()
	}
	return all
}

// scattered visits each element once, in an order that favours neither end of a queue.
func scattered[T any](all []T, visit func(T)) {
	for i := range all {
		visit(all[int64(i)*work.Stride%int64(len(all))])
	}
}
