package evsim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// TB is the part of [testing.TB] that [Check] uses.
type TB interface {
	Helper()
	Name() string
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

const (
	seedEnv  = "EVSIM_SEED"
	seedsEnv = "EVSIM_SEEDS"
)

// Check calls scenario with a new simulation for each seed from 1 to seeds, and closes it
// afterwards. At the first that returns an error, panics or fails t, it prints the command
// that replays that seed, and ends the test.
//
// Each seed runs twice, so scenario must make its own state. If the two traces differ, the
// program has randomness of its own, such as a map's order, and Check shows the first event
// that does. Options.Trace gets the first run of each.
//
// In the environment, EVSIM_SEED picks one seed, and EVSIM_SEEDS replaces their number.
func Check(t TB, seeds int, opts *Options, scenario func(*Sim) error) {
	t.Helper()
	first, count, err := chooseSeeds(seeds)
	if err != nil {
		t.Fatalf("evsim: %v", err)
		return
	}
	seed, passed, failedBefore := first, false, t.Failed()
	defer func() {
		t.Helper()
		if !passed {
			t.Logf("replay with: %s=%d go test -run '%s'", seedEnv, seed, runPattern(t.Name()))
		}
	}()
	for i := range count {
		seed = first + i
		err := runTwice(seed, *cmp.Or(opts, new(Options)), scenario)
		if err == nil && t.Failed() && !failedBefore {
			err = errors.New("the scenario failed the test")
		}
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
			return
		}
	}
	passed = true
}

func chooseSeeds(seeds int) (first, count uint64, err error) {
	if text := os.Getenv(seedEnv); text != "" {
		first, err = strconv.ParseUint(text, 10, 64)
		if err != nil {
			return 0, 0, fmt.Errorf("%s is not a seed: %q", seedEnv, text)
		}
		return first, 1, nil
	}
	if text := os.Getenv(seedsEnv); text != "" {
		seeds, err = strconv.Atoi(text)
		if err != nil {
			return 0, 0, fmt.Errorf("%s is not a number: %q", seedsEnv, text)
		}
	}
	if seeds < 1 {
		return 0, 0, fmt.Errorf("%d seeds would check nothing", seeds)
	}
	return 1, uint64(seeds), nil
}

// runPattern returns the argument of -run that picks one test, to go between single quotes.
func runPattern(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	return strings.ReplaceAll(strings.Join(parts, "/"), "'", `'\''`)
}

func runTwice(seed uint64, opts Options, scenario func(*Sim) error) error {
	var first, second bytes.Buffer
	opts.Trace = io.MultiWriter(&first, cmp.Or(opts.Trace, io.Discard))
	if err := runOnce(seed, &opts, scenario); err != nil {
		return err
	}
	opts.Trace = &second
	err := runOnce(seed, &opts, scenario)
	if err != nil {
		err = fmt.Errorf("only its second run failed: %w", err)
	}
	return errors.Join(compareTraces(first.Bytes(), second.Bytes()), err)
}

func runOnce(seed uint64, opts *Options, scenario func(*Sim) error) (err error) {
	s := New(seed, opts)
	defer func() {
		closeErr := s.Close()
		if err == nil && !errors.Is(closeErr, errClosed) { // the scenario may have closed it
			err = closeErr
		}
	}()
	return scenario(s)
}

func compareTraces(first, second []byte) error {
	before := []byte("(the beginning)")
	for event := 1; len(first)+len(second) > 0; event++ {
		var a, b []byte
		a, first = nextLine(first)
		b, second = nextLine(second)
		if !bytes.Equal(a, b) {
			return fmt.Errorf("two runs differ at event %d, so the program has randomness of its own, such as a map's order, the real clock or a goroutine\n"+
				"   after: %s\n   first: %s\n  second: %s", event, before, a, b)
		}
		before = a
	}
	return nil
}

func nextLine(trace []byte) (line, rest []byte) {
	if len(trace) == 0 {
		return []byte("(the end)"), nil
	}
	line, rest, _ = bytes.Cut(trace, []byte("\n"))
	return line, rest
}
