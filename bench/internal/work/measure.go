package work

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// Values is a sample, by the harness's metric keys.
type Values map[string]float64

// Report hands the sample to the harness.
func (v Values) Report() {
	line := "result"
	for key, value := range v {
		line += fmt.Sprintf(" %s=%g", key, value)
	}
	fmt.Println(line)
}

// WithPercentiles adds the median and p99 of delays.
func (v Values) WithPercentiles(delays []time.Duration) Values {
	slices.Sort(delays)
	v["p50"], v["p99"] = float64(delays[len(delays)/2]), float64(delays[len(delays)*99/100])
	return v
}

// Length returns how long a sample should take.
func Length() time.Duration { return time.Duration(Int("ms")) * time.Millisecond }

// Time calls run(n) once and returns the time, CPU and allocations for each of its n operations.
func Time(n int, run func(n int)) Values {
	allocs, cpu, start := mallocs(), cpuTime(), time.Now()
	run(n)
	elapsed, ops := time.Since(start), float64(n)
	return Values{
		"ops": ops, "ns": float64(elapsed) / ops,
		"cpu": float64(cpuTime()-cpu) / ops, "allocs": float64(mallocs()-allocs) / ops,
	}
}

// Measure warms run up on growing counts, then times it on a count that fills a sample.
func Measure(run func(n int)) Values {
	length := float64(Length())
	for n := 16; ; n *= 2 {
		if each := Time(n, run)["ns"]; each*float64(n) >= length/10 {
			return Time(max(1, int(length/each)), run)
		}
	}
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func cpuTime() int64 {
	var usage syscall.Rusage
	Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}
