package main

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/evloop/evloop"
)

// collector turns one snapshot into metrics on each scrape. A snapshot needs nothing
// from the loop, so scrapes are answered even while the loop is stuck.
//
// To export several loops, register a collector for each through
// [prometheus.WrapRegistererWith] and a label of its own.
type collector struct{ loop *evloop.Loop }

// Describe sends nothing, which lets the metrics vary with the kinds of handle open.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	s, out := c.loop.Stats(), output{metrics: metrics}

	out.counter("ticks_total", "Iterations of the loop.", float64(s.Ticks))
	out.counter("events_total", "Descriptor events, posts and completions.", float64(s.Events))
	out.counter("busy_seconds_total", "Time spent running and awake; its rate is the utilisation.", s.Busy.Seconds())
	out.counter("idle_seconds_total", "Time spent asleep.", s.Idle.Seconds())
	out.gauge("holds", "Holds not yet released.", float64(s.Holds))
	out.gauge("requests", "Unfinished requests.", float64(s.Requests))
	out.gauge("go_calls", "Requests that have a goroutine and no slot.", float64(s.GoCalls))
	out.gauge("buffered_bytes", "Bytes written to streams and not yet sent.", float64(s.Buffered))

	out.counter("lag_samples_total", "Samples of lag.", float64(s.Lag.Count))
	out.gauge("lag_p50_seconds", "Median lag since the start.", s.Lag.P50.Seconds())
	out.gauge("lag_p99_seconds", "99th percentile of lag since the start.", s.Lag.P99.Seconds())
	out.gauge("lag_max_seconds", "Worst lag since the start, including a stall in progress.", s.Lag.Max.Seconds())

	for kind, n := range s.Handles {
		out.with("kind", kind).gauge("handles", "Open handles.", float64(n))
	}
	for queue, n := range map[string]int{"posts": s.Posts, "completions": s.Completions, "immediates": s.Immediates} {
		out.with("queue", queue).gauge("queue_length", "Callbacks waiting to run.", float64(n))
	}
	out.with("kind", "blocking").jobs(s.Pool.Blocking)
	out.with("kind", "compute").jobs(s.Pool.Compute)
	out.with("kind", "lookup").jobs(s.Pool.Lookup)
}

// output sends metrics that share a prefix and their labels.
type output struct {
	metrics chan<- prometheus.Metric
	labels  prometheus.Labels
}

func (o output) with(label, value string) output {
	return output{o.metrics, prometheus.Labels{label: value}}
}

func (o output) jobs(s evloop.JobStats) {
	o.gauge("pool_slots", "Jobs that may run at once.", float64(s.Slots))
	o.gauge("pool_running", "Slots in use.", float64(s.Running))
	o.gauge("pool_queued", "Jobs that have not begun.", float64(s.Queued))
	o.gauge("pool_oldest_wait_seconds", "Wait so far of the first timed job in the queue.", s.OldestWait.Seconds())
	o.counter("pool_waited_total", "Jobs that found no free slot.", float64(s.Waited))
	wait := o.describe("pool_wait_seconds", "Waits for a slot, sampled in a burst.")
	o.metrics <- prometheus.MustNewConstSummary(wait, s.Timed, s.Wait.Seconds(), nil)
}

func (o output) counter(name, help string, value float64) {
	o.metrics <- prometheus.MustNewConstMetric(o.describe(name, help), prometheus.CounterValue, value)
}

func (o output) gauge(name, help string, value float64) {
	o.metrics <- prometheus.MustNewConstMetric(o.describe(name, help), prometheus.GaugeValue, value)
}

func (o output) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("evloop_"+name, help, nil, o.labels)
}
