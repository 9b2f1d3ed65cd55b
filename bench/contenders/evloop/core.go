package main

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("tick", tick)
	work.Register("readiness", readiness)
	work.Register("timers", timers)
	work.Register("reset", func() { work.PushBack(newLoop().AfterFunc) })
	work.Register("jobs", jobs)
	work.Register("pingpong", pingpong)
	work.Register("post", post)
	work.Register("immediates", immediates)
	work.Register("nextticks", nextTicks)
	work.Register("lateness", lateness)
	work.Register("lag", lag)
}

// newLoop makes a loop. With watch=1 it watches a silent pipe, which does not keep it alive.
func newLoop() *evloop.Loop {
	l := work.Must(evloop.New(options()))
	if work.On("stats") { // from the first call on, every sleep is timed
		l.Stats()
	}
	if work.On("watch") {
		work.Must(l.Watch(pipe()[0], evloop.Readable, func(evloop.Events) {
			log.Fatal("an empty pipe was reported readable")
		})).Unref()
	}
	return l
}

func pipe() (fds [2]int) {
	work.Check(syscall.Pipe(fds[:]))
	return fds
}

func run(l *evloop.Loop) { work.Check(l.Run(context.Background())) }

func tick() {
	l := newLoop()
	work.Measure(func(n int) {
		ticks := 0
		var idle *evloop.Hook
		idle = l.NewIdle(func() {
			if ticks++; ticks == n {
				idle.Stop()
			}
		})
		run(l)
		work.Expect("ticks", ticks, n)
	}).Report()
}

// readiness watches the end of a pipe that is always writable.
func readiness() {
	l, fd := newLoop(), pipe()[1]
	work.Measure(func(n int) {
		events := 0
		var w *evloop.Watcher
		w = work.Must(l.Watch(fd, evloop.Writable, func(evloop.Events) {
			if events++; events == n {
				work.Check(w.Close())
			}
		}))
		run(l)
		work.Expect("events", events, n)
	}).Report()
}

func timers() {
	l, next := newLoop(), work.Durations()
	work.Time(work.Int("n"), func(n int) {
		fired := 0
		fire := func() { fired++ }
		for range n {
			l.AfterFunc(next(), fire)
		}
		run(l)
		work.Expect("timers fired", fired, n)
	}).Report()
}

func jobs() {
	l, flight := newLoop(), work.Int("flight")
	job := func(context.Context) (int, error) { return 1, nil }
	work.Measure(func(n int) {
		started, sum := 0, 0
		var done func(int, error)
		submit := func() {
			if started < n {
				started++
				evloop.Submit(context.Background(), l, job, done)
			}
		}
		done = func(v int, err error) {
			sum += work.Must(v, err)
			submit()
		}
		for range flight {
			submit()
		}
		run(l)
		work.Expect("jobs done", sum, n)
	}).Report()
}

func pingpong() {
	here, there := newLoop(), newLoop()
	work.Measure(func(n int) {
		releaseHere, releaseThere := here.Hold(), there.Hold()
		trips := 0
		var pong func()
		ping := func() { work.Check(here.Post(pong)) }
		pong = func() {
			if trips++; trips < n {
				work.Check(there.Post(ping))
				return
			}
			releaseHere()
			releaseThere()
		}
		work.Check(there.Post(ping))
		var wg sync.WaitGroup
		wg.Go(func() { run(there) })
		run(here)
		wg.Wait()
		work.Expect("round trips", trips, n)
	}).Report()
}

func post() {
	l := newLoop()
	work.Measure(func(n int) {
		var ran work.Counter
		count := func() { ran.N++ }
		release := l.Hold()
		go func() {
			defer release()
			work.Share(n, func(posts int) {
				for posts > 0 {
					switch err := l.Post(count); {
					case err == nil:
						posts--
					case errors.Is(err, evloop.ErrQueueFull):
						runtime.Gosched()
					default:
						work.Check(err)
					}
				}
			})
		}()
		run(l)
		work.Expect("posts run", ran.N, n)
	}).Report()
}

func immediates() {
	l := newLoop()
	chain(l, func(fn func()) { l.Immediate(fn) })
}

func nextTicks() {
	l := newLoop()
	chain(l, l.NextTick)
}

// chain measures callbacks of which each schedules the next.
func chain(l *evloop.Loop, schedule func(func())) {
	work.Measure(func(n int) {
		links := 0
		var link func()
		link = func() {
			if links++; links < n {
				schedule(link)
			}
		}
		schedule(link)
		run(l)
		work.Expect("links", links, n)
	}).Report()
}

const probePeriod = 2 * time.Millisecond

// probe runs the loop with a timer that is restarted until enough, given the number of firings so
// far, says to stop. It returns how late each firing was.
func probe(l *evloop.Loop, enough func(firings int) bool) []time.Duration {
	var delays []time.Duration
	var timer *evloop.Timer
	start := time.Now()
	timer = l.AfterFunc(probePeriod, func() {
		late := time.Since(start) - probePeriod
		if late < 0 {
			log.Fatalf("a timer fired %v early", -late)
		}
		if delays = append(delays, late); !enough(len(delays)) {
			start = time.Now()
			timer.Reset(probePeriod)
		}
	})
	run(l)
	return delays
}

func lateness() {
	l := newLoop()
	var delays []time.Duration
	work.Time(int(work.Length()/probePeriod)+1, func(n int) {
		delays = probe(l, func(firings int) bool { return firings == n })
		work.Expect("firings", len(delays), n)
	}).WithPercentiles(delays).Report()
}

func lag() {
	l, jobs, iterations := newLoop(), work.Int("jobs"), work.Int("iterations")
	derive := func(context.Context) ([]byte, error) {
		return pbkdf2.Key(sha256.New, "password", []byte("salt"), iterations, 32)
	}
	queue := evloop.Compute[[]byte]
	if work.On("submit") {
		queue = evloop.Submit[[]byte]
	}
	values, finished, start := work.Values{}, 0, time.Now()
	for range jobs {
		queue(context.Background(), l, derive, func(key []byte, err error) {
			finished++
			values["digest"] += float64(binary.BigEndian.Uint32(work.Must(key, err)))
			values["ns"] = float64(time.Since(start))
		})
	}
	values.WithPercentiles(probe(l, func(int) bool { return finished == jobs })).Report()
}
