// Command bench measures evloop beside its peers and says which speed targets it meets.
// README.md explains how to run it and how to add a row.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// config is the command line.
type config struct {
	run, only  string
	rounds     int
	sample     time.Duration
	quick      bool
	peers      string
	profile    string
	beside     string
	json       string
	docs, list bool
	rank       bool
}

func main() {
	var c config
	flag.StringVar(&c.run, "run", "", "measure the rows whose name matches `regexp`")
	flag.StringVar(&c.only, "only", "", "measure only these `contenders`, separated by commas")
	flag.IntVar(&c.rounds, "rounds", 3, "samples for each contender")
	flag.DurationVar(&c.sample, "time", 500*time.Millisecond, "length of a sample")
	flag.BoolVar(&c.quick, "quick", false, "one tiny sample of everything, to see that it works")
	flag.StringVar(&c.peers, "peers", "", "conda prefix `dir` with libuv, nodejs and openssl (default: install one in the user's cache)")
	flag.StringVar(&c.profile, "profile", "", "write a CPU profile of evloop for each row into `dir`")
	flag.StringVar(&c.beside, "beside", "", "compare evloop with the checkout in `dir`, and not with its peers")
	flag.StringVar(&c.json, "json", "", "merge the results into `file`")
	flag.BoolVar(&c.docs, "docs", false, "measure nothing; rewrite figures.md and the targets in ../docs from the -json file")
	flag.BoolVar(&c.rank, "rank", false, "measure nothing; rank the results in the -json file, the worst first")
	flag.BoolVar(&c.list, "list", false, "list the rows and their contenders")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := c.execute(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (c config) execute(ctx context.Context) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose rows with -run", flag.Arg(0))
	case c.rounds < 1 || c.sample < time.Millisecond:
		return errors.New("-rounds must be at least 1 and -time at least 1ms")
	case c.json != "" && (c.quick || c.profile != ""):
		return errors.New("-quick and -profile distort the figures, so -json does not save them")
	case c.json != "" && c.beside != "":
		return errors.New("-json saves comparisons with the peers, and not -beside's")
	case (c.docs || c.rank) && c.json == "":
		return errors.New("-docs and -rank need -json FILE")
	case c.docs:
		return writeDocs("../docs", "figures.md", c.json)
	}
	rows, err := choose(allRows(), c.run, c.only)
	if err != nil {
		return err
	}
	if c.beside != "" {
		rows = besideEarlier(rows)
	}
	if c.list {
		for _, r := range rows {
			fmt.Printf("%-28s %s [%s]\n", r.name, r.title, strings.Join(r.contenders, " "))
		}
		return nil
	}
	if c.rank {
		saved, err := loadResults(c.json)
		if err == nil && len(saved) == 0 {
			err = fmt.Errorf("%s has no results to rank", c.json)
		}
		printRanking(saved, rows)
		return err
	}
	if c.quick {
		c.rounds, c.sample = 1, 20*time.Millisecond
	}
	return c.measure(ctx, rows)
}
