// Threadpool submits five blocking jobs to a pool of four slots. The fifth waits
// until a slot is free, and the loop stays free to report on them all.
//
//	go run ./examples/threadpool
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/evloop/evloop"
)

const (
	slots   = 4
	jobs    = 5
	jobTime = 500 * time.Millisecond
)

func main() {
	if err := run(os.Stdout, func() { time.Sleep(jobTime) }); err != nil {
		log.Fatal(err)
	}
}

// run prints a row to out whenever a job changes state. Each job calls block.
func run(out io.Writer, block func()) error {
	loop, err := evloop.New(&evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: slots})})
	if err != nil {
		return err
	}
	ctx, start := context.Background(), loop.Now()

	// Only the loop touches these, so they need no lock.
	var states [jobs]string
	var failures error
	printRow := func(first string) {
		row := fmt.Sprintf("%6s", first)
		for _, state := range states {
			row += fmt.Sprintf("  %-7s", state)
		}
		fmt.Fprintln(out, strings.TrimRight(row, " "))
	}
	setState := func(job int, state string) {
		states[job] = state
		printRow(fmt.Sprintf("%dms", loop.Now().Sub(start).Milliseconds()))
	}

	fmt.Fprintf(out, "%d jobs on %d slots\n", jobs, slots)
	for job := range jobs {
		states[job] = fmt.Sprint("job ", job+1)
	}
	printRow("time")

	for job := range jobs {
		states[job] = "waiting"
		evloop.Submit(ctx, loop, func(ctx context.Context) (struct{}, error) {
			// This runs on the pool, so it reaches the loop's state through Call.
			err := loop.Call(ctx, func() { setState(job, "running") })
			block()
			return struct{}{}, err
		}, func(_ struct{}, err error) {
			failures = errors.Join(failures, err)
			setState(job, "done")
		})
	}
	err = loop.Run(ctx)
	return errors.Join(err, loop.Close(), failures)
}
