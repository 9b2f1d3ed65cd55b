// Lab shows by measurement that the same work blocks the loop or does not, depending
// on where it runs, how many slots the pool has, and what waits when they are full.
//
//	go run ./examples/lab [-json]
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"time"

	"github.com/evloop/evloop"
)

// size is how much work the experiments do.
type size struct {
	hashTime time.Duration // of one PBKDF2 job that has a core to itself
	bytes    int           // to parse and to compress
}

func main() {
	log.SetFlags(0)
	asJSON := flag.Bool("json", false, "print the results as JSON, with times in milliseconds")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("lab: unexpected argument %q; the only option is -json", flag.Arg(0))
	}
	if err := run(os.Stdout, os.Stderr, size{hashTime: 250 * time.Millisecond, bytes: 16 << 20}, *asJSON); err != nil {
		log.Fatal("lab: ", err)
	}
}

func run(out, progress io.Writer, sz size, asJSON bool) error {
	r, err := measure(progress, sz)
	if err != nil {
		return err
	}
	if !asJSON {
		r.draw(out)
		return nil
	}
	enc := json.NewEncoder(out)
	enc.SetIndent("", "  ")
	return enc.Encode(struct {
		Go   string   `json:"go"`
		Runs *results `json:"runs"`
	}{runtime.Version(), r})
}

type results struct {
	HashSync   lagRun  `json:"pbkdf2Sync"`
	HashAsync  lagRun  `json:"pbkdf2Async"`
	ParseSync  lagRun  `json:"jsonParse"`
	ParseAsync lagRun  `json:"jsonParseAsync"`
	GzipSync   lagRun  `json:"gzipSync"`
	GzipAsync  lagRun  `json:"gzipAsync"`
	Pool4      poolRun `json:"pool4"`
	Pool8      poolRun `json:"pool8"`
	Pool8Big   poolRun `json:"pool8big"`
	PoolFull   fullRun `json:"poolFull"`
}

func measure(progress io.Writer, sz size) (*results, error) {
	var (
		r                 results
		hash, parse, gzip workload
	)
	steps := []struct {
		what string
		do   func() error
	}{
		{"sizing the work", func() (err error) {
			parse, gzip = parsing(sz.bytes), compressing(sz.bytes)
			hash, err = hashing(sz.hashTime)
			return err
		}},
		{"PBKDF2 on the loop", func() error { return r.HashSync.measure(hash, onLoop) }},
		{"PBKDF2 on the pool", func() error { return r.HashAsync.measure(hash, onPool) }},
		{"JSON on the loop", func() error { return r.ParseSync.measure(parse, onLoop) }},
		{"JSON on the pool", func() error { return r.ParseAsync.measure(parse, onPool) }},
		{"gzip on the loop", func() error { return r.GzipSync.measure(gzip, onLoop) }},
		{"gzip on the pool", func() error { return r.GzipAsync.measure(gzip, onPool) }},
		{"4 jobs on 4 slots", func() error { return r.Pool4.measure(hash, 4, 4) }},
		{"8 jobs on 4 slots", func() error { return r.Pool8.measure(hash, 8, 4) }},
		{"8 jobs on 8 slots", func() error { return r.Pool8Big.measure(hash, 8, 8) }},
		{"I/O beside a full pool", func() error { return r.PoolFull.measure(sz.hashTime) }},
	}
	for i, step := range steps {
		fmt.Fprintf(progress, "[%2d/%d] %s\n", i+1, len(steps), step.what)
		if err := step.do(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.what, err)
		}
	}
	r.Pool8Big.Speedup = r.Pool8.last() / r.Pool8Big.last()
	return &r, nil
}

// A trial is one experiment's loop.
type trial struct {
	*evloop.Loop
	began time.Time
	err   error
}

// runTrial calls start with a new loop whose pool has so many slots, and runs it.
func runTrial(slots int, start func(*trial) error) error {
	// Compute leaves the loop a processor, so it fills all its slots only if there is
	// one more. The library never changes GOMAXPROCS, but an application may.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), slots+1)))
	runtime.GC() // no experiment pays for the garbage of the last

	loop, err := evloop.New(&evloop.Options{MeasureLag: true, Pool: evloop.NewPool(&evloop.PoolOptions{Size: slots})})
	if err != nil {
		return err
	}
	t := &trial{Loop: loop, began: time.Now()}
	if err = start(t); err == nil {
		err = loop.Run(context.Background())
	}
	return errors.Join(err, t.err, loop.Close())
}

func (t *trial) note(err error) { t.err = errors.Join(t.err, err) }

// elapsed is in milliseconds. Any goroutine may call it.
func (t *trial) elapsed() float64 { return ms(time.Since(t.began)) }

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
