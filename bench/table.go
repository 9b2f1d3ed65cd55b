package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
)

// A table is lines of cells, the heading first.
type table [][]string

// verdictTable shows every ratio, and the limits on allocations that were broken.
func verdictTable(verdicts []verdict) table {
	t := table{{"Workload", "evloop", "Peer", "Peer's figure", "Ratio", "Target", "Met", "Ratio by CPU"}}
	for _, v := range verdicts {
		met, byCPU := "NO", "-"
		if v.cpuRatio > 0 {
			byCPU = times(v.cpuRatio)
		}
		if v.unclear {
			met = "too close"
		} else if v.met {
			met = "yes"
		}
		switch {
		case v.peer != "":
			t = append(t, []string{v.title, v.ours, v.peer, v.theirs, times(v.ratio), fmt.Sprintf("%gx", v.want), met, byCPU})
		case !v.met:
			t = append(t, []string{v.title, v.ours + " allocations", "", "", "", "at most " + v.theirs, met, byCPU})
		}
	}
	return t
}

// times rounds down, so that a ratio just short of its target does not read as equal to it.
func times(ratio float64) string { return fmt.Sprintf("%.2fx", math.Floor(ratio*100)/100) }

// figureTable shows each contender's medians, and how far apart its samples of the judged metric lie.
func figureTable(r row, got rowResult) table {
	heading := []string{"contender"}
	for _, m := range r.metrics {
		heading = append(heading, m.label)
	}
	t := table{append(heading, "spread")}
	for _, contender := range r.contenders {
		judged := got.values(contender, r.metrics[0].key)
		if len(judged) == 0 {
			continue
		}
		line := []string{contender}
		for _, m := range r.metrics {
			cell := "-"
			if v, ok := got.median(contender, m.key); ok {
				cell = m.format(v)
			}
			line = append(line, cell)
		}
		spread := "-"
		if n := len(judged); n > 1 && judged[n/2] > 0 {
			spread = fmt.Sprintf("%.0f%%", 100*(judged[n-1]-judged[0])/judged[n/2])
		}
		t = append(t, append(line, spread))
	}
	return t
}

func (t table) print(w io.Writer) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, line := range t {
		_, _ = fmt.Fprintln(columns, "  "+strings.Join(line, "\t"))
	}
	_ = columns.Flush()
}

func (t table) markdown() string {
	var b strings.Builder
	for i, line := range t {
		b.WriteString("| " + strings.Join(line, " | ") + " |\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|---", len(line)) + "|\n")
		}
	}
	return b.String()
}
