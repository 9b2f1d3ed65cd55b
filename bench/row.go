package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// allRows lists the topics in the order they are run and reported.
func allRows() []row {
	return slices.Concat(
		coreRows,
		netRows,
		processRows,
		systemRows,
		serverRows,
		webRows,
		websocketRows,
		diagnosticRows,
		growthRows,
		simulationRows,
	)
}

// A row is one workload, the programs that run it and the targets that evloop is held to.
type row struct {
	name   string // topic/name, as -run matches it
	title  string
	method method
	// job is the workload's name and its key=value parameters, given to every program of the row.
	job string
	// quick holds parameters that shrink the job for -quick, where a short sample is not enough.
	quick string
	// contenders are program names, each with optional +key=value parameters; +key means +key=1.
	contenders []string
	// ours is the contender that the targets are about; empty means "evloop".
	ours string
	// metrics are the columns shown. Targets are judged on the first.
	metrics []metric
	targets []target
	allocs  allocLimit
	// sheet, if set, shows the row as one of its lines instead of as a table.
	sheet *sheet
}

// A method takes one sample: alone, served or one of the topic's own.
type method func(context.Context, *trial) (sample, error)

func (r row) subject() string {
	if r.ours != "" {
		return r.ours
	}
	return "evloop"
}

// A target is met when the best of its peers costs at least ratio times what evloop does.
type target struct {
	ratio float64
	peers []string
	byCPU bool // and not by the row's first metric
}

func beat(ratio float64, peers ...string) target { return target{ratio: ratio, peers: peers} }

func beatByCPU(ratio float64, peers ...string) target { return target{ratio, peers, true} }

// An allocLimit bounds evloop's allocations for each operation. The zero value sets no bound.
type allocLimit struct {
	set bool
	max float64
}

func atMost(n float64) allocLimit { return allocLimit{true, n} }

// allows leaves a little room for queues that grow now and then and for the runtime's own work.
func (a allocLimit) allows(n float64) bool { return n <= a.max+0.05 }

// splitContender turns "libuv+batch" into the program "libuv" and the parameter "batch=1".
func splitContender(contender string) (program string, params []string) {
	parts := strings.Split(contender, "+")
	for _, p := range parts[1:] {
		if !strings.Contains(p, "=") {
			p += "=1"
		}
		params = append(params, p)
	}
	return parts[0], params
}

// earlier is the parameter that picks the program from the checkout of -beside.
const earlier = "earlier"

// besideEarlier sets each row's subject against itself in another checkout.
func besideEarlier(rows []row) []row {
	for i, r := range rows {
		other := r.subject() + "+" + earlier
		rows[i].contenders, rows[i].targets, rows[i].sheet = []string{r.subject(), other}, []target{beat(1, other)}, nil
	}
	return rows
}

// choose applies -run and -only. A program's name in only chooses all its variants.
func choose(rows []row, run, only string) ([]row, error) {
	pattern, err := regexp.Compile(run)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(only, ",", " ")))
	var chosen []row
	seen := map[string]bool{}
	for _, r := range rows {
		if !pattern.MatchString(r.name) {
			continue
		}
		r.contenders = slices.DeleteFunc(slices.Clone(r.contenders), func(c string) bool {
			program, _ := splitContender(c)
			seen[c], seen[program] = true, true
			return len(names) > 0 && !slices.Contains(names, c) && !slices.Contains(names, program)
		})
		if len(r.contenders) > 0 {
			chosen = append(chosen, r)
		}
	}
	if len(seen) == 0 {
		return nil, fmt.Errorf("no row matches %q; -list shows them", run)
	}
	for _, name := range names {
		if !seen[name] {
			return nil, fmt.Errorf("no chosen row has the contender %q; -list shows them", name)
		}
	}
	return chosen, nil
}
