package main

import (
	"fmt"
	"math"
	"strconv"
)

// A metric is a way to show one value of a sample. Every value is a cost, so less is better and a
// ratio is always the peer's over ours; a rate is only the time for each operation shown upside down.
type metric struct {
	key    string
	label  string
	format func(float64) string
}

var (
	timeEach = metric{"ns", "time each", duration}
	rate     = metric{"ns", "rate", func(ns float64) string { return scaled(1e9/ns, "/s", "k/s", "M/s", "G/s") }}
	cpuEach  = metric{"cpu", "CPU each", duration}
	p50      = metric{"p50", "median", duration}
	p99      = metric{"p99", "p99", duration}
	allocs   = metric{"allocs", "allocations", func(n float64) string { return fmt.Sprintf("%.2f", n) }}

	serverCPU = metric{"cpu", "server CPU each", duration}
	// loadBusy near 100% warns that the load generator, too, limits the rate.
	loadBusy = metric{"busy", "load busy", func(f float64) string { return fmt.Sprintf("%.0f%%", 100*f) }}
	resident = metric{"rss", "resident each", func(b float64) string { return scaled(b, " B", " kB", " MB") }}
	// byteRate suits a workload whose operation is one MiB.
	byteRate = metric{"ns", "rate", func(ns float64) string { return scaled(1e9/ns*(1<<20), " B/s", " kB/s", " MB/s", " GB/s") }}

	timed   = []metric{timeEach, cpuEach, allocs}
	serving = []metric{rate, serverCPU, p99, loadBusy, allocs}

	lagMetrics = []metric{p99, p50, {"ns", "jobs done in", duration}}
)

func duration(ns float64) string { return scaled(ns, " ns", " µs", " ms", " s") }

// scaled gives v to three figures in the first of units, each 1,000 times the last, that fits it.
func scaled(v float64, units ...string) string {
	for math.Abs(v) >= 999.5 && len(units) > 1 {
		v, units = v/1000, units[1:]
	}
	decimals := 0
	switch {
	case math.Abs(v) < 9.995:
		decimals = 2
	case math.Abs(v) < 99.95:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + units[0]
}
