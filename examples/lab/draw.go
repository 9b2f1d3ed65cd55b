package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
)

const chartWidth = 44

// cells returns the width of v on a chart that ends at full.
func cells(v, full float64) int { return int(math.Round(v / full * chartWidth)) }

// bar is never empty, so that a tiny value still shows.
func bar(v, full float64) string {
	if n := cells(v, full); n > 0 {
		return strings.Repeat("█", n)
	}
	return "▏"
}

func (r *results) draw(w io.Writer) {
	fmt.Fprintf(w, "\n%s, %d cores\n", runtime.Version(), runtime.NumCPU())
	r.drawLag(w)
	r.drawSlots(w)
	r.PoolFull.draw(w)
}

func (r *results) drawLag(w io.Writer) {
	rows := []struct {
		name string
		lagRun
	}{
		{"PBKDF2 on loop", r.HashSync}, {"       on pool", r.HashAsync},
		{"JSON   on loop", r.ParseSync}, {"       on pool", r.ParseAsync},
		{"gzip   on loop", r.GzipSync}, {"       on pool", r.GzipAsync},
	}
	var worst float64
	for _, row := range rows {
		worst = max(worst, row.Max)
	}
	fmt.Fprint(w, "\n1. The same work, in two places. How late is the loop, in ms?\n\n")
	fmt.Fprintf(w, "%20s %6s %6s %6s\n", "work", "p50", "p99", "max")
	for _, row := range rows {
		fmt.Fprintf(w, "%s %5.0f %6.2f %6.1f %6.1f %s\n", row.name, row.WorkMs, row.P50, row.P99, row.Max, bar(row.Max, worst))
	}
}

func (r *results) drawSlots(w io.Writer) {
	fmt.Fprint(w, "\n2. How many slots has the pool? PBKDF2 jobs: · waiting, █ running.\n")
	fmt.Fprintln(w, "   Compute keeps one of Go's processors for the loop, so the lab raises")
	fmt.Fprintln(w, "   GOMAXPROCS to at least the slots plus one, to let every slot run.")
	longest := max(r.Pool4.last(), r.Pool8.last(), r.Pool8Big.last())
	for _, run := range []*poolRun{&r.Pool4, &r.Pool8, &r.Pool8Big} {
		fmt.Fprintf(w, "\n%d jobs on %d slots\n", run.N, run.Slots)
		for i, job := range run.jobs {
			fmt.Fprintf(w, "  job %d %6.0f ms %s%s\n", i+1, job.finish,
				strings.Repeat("·", cells(job.start, longest)), bar(job.finish-job.start, longest))
		}
		if run.WaveRatio != 0 {
			fmt.Fprintf(w, "  last / fourth = %.2f (two waves give 2, and one gives 1)\n", run.WaveRatio)
		}
	}
	fmt.Fprintf(w, "\nTwice the slots gave %.2f times the speed. Slots beyond the %d cores add none.\n",
		r.Pool8Big.Speedup, runtime.NumCPU())
}

func (r *fullRun) draw(w io.Writer) {
	fmt.Fprintf(w, "\n3. Every slot is taken for %.0f ms. What has to wait?\n\n", r.FullMs)
	longest := max(r.FileMs, r.SocketMs, r.DNSMs)
	for _, row := range []struct {
		name string
		took float64
	}{{"file read", r.FileMs}, {"socket read", r.SocketMs}, {"DNS query", r.DNSMs}} {
		verdict := "did not wait"
		if row.took >= r.FullMs {
			verdict = "waited"
		}
		fmt.Fprintf(w, "  %-11s %6.1f ms %-12s %s\n", row.name, row.took, verdict, bar(row.took, longest))
	}
	fmt.Fprintln(w, "\nFiles need a slot. Sockets are polled, and a direct DNS query is a socket.")
}
