package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A trial is one contender's turn at one row.
type trial struct {
	tools   *toolbox
	program string
	args    []string // the workload's name, then parameters; a later one overrides an earlier
	length  time.Duration
}

// param returns the value of a parameter, or "" if the trial has none of that name.
func (t *trial) param(key string) string {
	for _, arg := range slices.Backward(t.args) {
		if value, ok := strings.CutPrefix(arg, key+"="); ok {
			return value
		}
	}
	return ""
}

// on reports whether a switch was given.
func (t *trial) on(key string) bool { return t.param(key) == "1" }

// measure runs the rows, printing and saving each as it finishes. A row that fails does not stop the rest.
func (c config) measure(ctx context.Context, rows []row) error {
	saved, err := loadResults(c.json)
	if err != nil {
		return err
	}
	tools, err := newToolbox(c.peers)
	if err != nil {
		return err
	}
	tools.earlier = c.beside
	if c.profile != "" {
		if err := os.MkdirAll(c.profile, 0o750); err != nil {
			return err
		}
	}
	fresh := results{}
	var failed []string
	for i, r := range rows {
		fmt.Printf("\n[%d/%d] %s: %s\n", i+1, len(rows), r.name, r.title)
		got, err := c.measureRow(ctx, tools, r)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			fmt.Println("FAILED:", err)
			failed = append(failed, r.name)
			continue
		}
		fresh[r.name] = got
		if r.sheet == nil {
			figureTable(r, got).print(os.Stdout)
		} else {
			cells, _ := r.sheet.line(r, got)
			table{cells[2:]}.print(os.Stdout)
		}
		if c.json != "" {
			saved.merge(r.name, got)
			if err := saved.save(c.json); err != nil {
				return err
			}
		}
	}
	if c.beside == "" {
		printRanking(fresh, rows)
	} else {
		verdictTable(ranked(judge(rows, fresh))).print(os.Stdout)
	}
	if c.quick {
		fmt.Println("\nThese samples are too short to mean anything: -quick shows only that the programs work.")
	}
	if len(failed) > 0 {
		return fmt.Errorf("these rows failed: %s", strings.Join(failed, ", "))
	}
	return nil
}

// printRanking prints the sheets and then the targets, each from the worst down.
func printRanking(all results, chosen []row) {
	// A sheet's columns are all of a row's contenders, also those that -only left out.
	rows := slices.DeleteFunc(allRows(), func(r row) bool {
		return !slices.ContainsFunc(chosen, func(c row) bool { return c.name == r.name })
	})
	for _, s := range sheetsOf(rows, all) {
		fmt.Printf("\n%s:\n", s.title)
		s.table(rows, all).print(os.Stdout)
	}
	if verdicts := judge(rows, all); len(verdicts) > 0 {
		fmt.Println("\nTargets, from the furthest short to the furthest ahead:")
		verdictTable(ranked(verdicts)).print(os.Stdout)
		fmt.Printf("\n%s\n", tally(verdicts))
	}
}

// measureRow alternates the contenders, starting each round one further on, so that drift in the
// machine's speed falls on all alike.
func (c config) measureRow(ctx context.Context, tools *toolbox, r row) (rowResult, error) {
	got := rowResult{Samples: map[string][]sample{}}
	for round := range c.rounds {
		fmt.Fprintf(os.Stderr, "round %d/%d:", round+1, c.rounds)
		for i := range r.contenders {
			name := r.contenders[(i+round)%len(r.contenders)]
			fmt.Fprint(os.Stderr, " ", name)
			s, err := r.method(ctx, c.trial(tools, r, name))
			if err != nil {
				fmt.Fprintln(os.Stderr)
				return got, fmt.Errorf("%s: %w", name, err)
			}
			got.Samples[name] = append(got.Samples[name], s)
		}
		fmt.Fprintln(os.Stderr)
	}
	got.Date, got.Machine = time.Now().Format(time.DateOnly), tools.machine
	return got, got.agree()
}

func (c config) trial(tools *toolbox, r row, contender string) *trial {
	program, params := splitContender(contender)
	args := slices.Concat(strings.Fields(r.job), params)
	args = append(args, fmt.Sprint("ms=", c.sample.Milliseconds()))
	if c.quick {
		args = append(args, strings.Fields(r.quick)...)
	}
	if c.profile != "" && contender == r.subject() {
		args = append(args, "profile="+filepath.Join(c.profile, strings.ReplaceAll(r.name, "/", "-")+".prof"))
	}
	return &trial{tools, program, args, c.sample}
}
