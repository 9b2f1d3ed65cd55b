package main

import (
	"context"
	"sync"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	operations["timers"] = (*batch).timers
	operations["timers-stop"] = func(b *batch) { stopAll(b, b.distantTimer) }
	operations["timers-reset"] = (*batch).resetTimers
	operations["deadlines"] = (*batch).deadlines
	operations["intervals"] = (*batch).intervals
	operations["closes"] = (*batch).closes
	operations["loop-close"] = (*batch).loopClose
	operations["hooks"] = (*batch).hooks
	operations["immediates"] = func(b *batch) { b.timeEach(func() { b.Immediate(b.count) }) }
	operations["immediates-stop"] = func(b *batch) { stopAll(b, func() *evloop.Immediate { return b.Immediate(b.count) }) }
	operations["nextticks"] = func(b *batch) { b.timeEach(func() { b.NextTick(b.count) }) }
	operations["microtasks"] = func(b *batch) { b.timeEach(func() { b.Microtask(b.count) }) }
	operations["posts"] = func(b *batch) { b.timeEach(func() { work.Check(b.Post(b.count)) }) }
	operations["calls"] = (*batch).calls
	operations["holds"] = (*batch).holds
	operations["runs"] = func(b *batch) { b.besideTimers(func() { work.Check(b.RunNoWait()) }) }
	operations["stats"] = func(b *batch) { b.besideTimers(func() { work.Expect("timers", b.Stats().Handles["timer"], b.n) }) }
	operations["why-alive"] = (*batch).whyAlive
	operations["loops"] = (*batch).loops
	operations["group"] = (*batch).group
	operations["receivers"] = (*batch).receivers
}

func (b *batch) distantTimer() *evloop.Timer { return b.AfterFunc(time.Hour, b.count) }

// timers shortens the usual durations to 10 µs at most, so that a small batch is not mostly sleep.
func (b *batch) timers() {
	next := work.Durations()
	b.timeEach(func() { b.AfterFunc(next()/10_000, b.count) })
}

// hours returns a longer duration each time, so that on a virtual clock each takes a tick of its own.
func hours() func() time.Duration {
	var d time.Duration
	return func() time.Duration {
		d += time.Hour
		return d
	}
}

func (b *batch) deadlines() {
	next := hours()
	b.timeEach(func() { b.AfterFunc(next(), b.count) })
}

func stopAll[T interface{ Stop() bool }](b *batch, start func() T) {
	b.time(func() {
		scattered(collect(b.n, start), func(t T) {
			if t.Stop() {
				b.done++
			}
		})
	})
}

func (b *batch) resetTimers() {
	timers, d := collect(b.n, b.distantTimer), time.Hour
	b.timeOnly(b.n, func() {
		scattered(timers, func(t *evloop.Timer) {
			if d -= time.Millisecond; t.Reset(d) {
				b.done++
			}
		})
	})
}

func (b *batch) intervals() {
	const firings = 4
	for range b.n {
		var t *evloop.Timer
		left := firings
		t = b.Every(time.Microsecond, func() {
			b.done++
			if left--; left == 0 {
				t.Stop()
			}
		})
	}
	b.timeOnly(firings*b.n, func() { run(b.Loop) })
}

// watchedTimers returns distant timers that count when they close.
func (b *batch) watchedTimers() []*evloop.Timer {
	timers, closed := collect(b.n, b.distantTimer), func(error) { b.done++ }
	for _, t := range timers {
		t.OnClose(closed)
	}
	return timers
}

func (b *batch) closes() {
	timers := b.watchedTimers()
	b.time(func() { scattered(timers, func(t *evloop.Timer) { work.Check(t.Close()) }) })
}

func (b *batch) loopClose() {
	b.watchedTimers()
	b.timeOnly(b.n, func() { work.Check(b.Close()) })
}

func (b *batch) hooks() {
	b.timeOnly(b.n, func() {
		hooks := collect(b.n, func() *evloop.Hook { return b.NewCheck(b.count) })
		work.Check(b.RunNoWait())
		scattered(hooks, (*evloop.Hook).Stop)
	})
}

func (b *batch) calls() {
	release := b.Hold()
	b.time(func() {
		var callers sync.WaitGroup
		for range b.n {
			callers.Go(func() { work.Check(b.Call(context.Background(), b.count)) })
		}
		go func() {
			callers.Wait()
			release()
		}()
	})
}

// holds would never end if a release were lost.
func (b *batch) holds() {
	b.time(func() {
		scattered(collect(b.n, b.Hold), func(release func()) {
			release()
			b.done++
		})
	})
}

// besideTimers times a call that should cost the same however many timers there are.
func (b *batch) besideTimers(call func()) {
	const calls = 1000
	collect(b.n, b.distantTimer)
	work.Check(b.RunNoWait())
	b.timeOnly(calls, func() {
		for range calls {
			call()
			b.done++
		}
	})
}

func (b *batch) whyAlive() {
	collect(b.n, b.distantTimer)
	b.timeOnly(b.n, func() { b.done = len(b.WhyAlive()) })
}

func (b *batch) loops() {
	b.time(func() { scattered(collect(b.n, newLoop), func(l *evloop.Loop) { b.succeeded(l.Close()) }) })
}

func (b *batch) group() {
	b.time(func() {
		group := work.Must(evloop.NewGroup(&evloop.GroupOptions{Loops: b.n}))
		work.Check(group.Start(func(l *evloop.Loop, _ int) error {
			listen(l, (*evloop.Stream).Abort)
			b.done++
			return nil
		}))
		group.Shutdown(time.Minute)
		work.Check(group.Wait())
	})
}

func (b *batch) receivers() {
	got := func(v int) { b.done += v }
	b.timeEach(func() { evloop.Receive(b.Loop, work.Produce(1), got) })
}
