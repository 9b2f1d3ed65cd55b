package main

import (
	"io"
	"runtime/trace"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

// options returns the defaults, with the instruments and the pool that the parameters ask for.
func options() *evloop.Options {
	o := &evloop.Options{MeasureLag: work.On("lag"), VirtualTime: work.On("virtual")}
	if work.On("pool") {
		o.Pool = evloop.NewPool(&evloop.PoolOptions{Size: work.Int("pool")})
	}
	if work.On("watchdog") {
		o.Watchdog = &evloop.Watchdog{}
	}
	if work.On("hooks") {
		end := func() {}
		o.Tracer = &evloop.Tracer{
			OnPhase:    func(uint64, evloop.Phase) func() { return end },
			OnCallback: func(evloop.Phase, evloop.Func) func() { return end },
		}
	}
	if work.On("regions") {
		o.Tracer = &evloop.Tracer{Regions: true}
	}
	if work.On("record") && !trace.IsEnabled() {
		work.Check(trace.Start(io.Discard))
	}
	return o
}
