package ordertest

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// An op is one instruction. What target and ms mean depends on its name; unused ones are ignored.
type op struct {
	name       string
	target, ms int
}

func (o op) delay() time.Duration { return time.Duration(o.ms) * time.Millisecond }

// A step is what one callback does. If the top level performs it instead, it then runs the loop in the given mode.
type step struct {
	ops  []op
	mode int
}

// The run modes, numbered as in libuv's uv_run_mode.
const (
	runDefault = iota
	runOnce
	runNoWait
)

// A program is consumed from the front, a step for each callback. Being finite, it always ends.
type program []step

// next removes and returns the first step.
func (p *program) next() (s step, ok bool) {
	if len(*p) == 0 {
		return step{}, false
	}
	s, *p = (*p)[0], (*p)[1:]
	return s, true
}

// String gives the form that the drivers read: a line for each step, made of triples "name target ms" and closed by
// "end mode 0".
func (p program) String() string {
	var b strings.Builder
	for _, s := range p {
		for _, o := range s.ops {
			fmt.Fprintf(&b, "%s %d %d  ", o.name, o.target, o.ms)
		}
		fmt.Fprintf(&b, "end %d 0\n", s.mode)
	}
	return b.String()
}

// checksum ties a recorded trace to the program that produced it.
func (p program) checksum() uint32 { return crc32.ChecksumIEEE([]byte(p.String())) }

// dice are the only source of chance, so a seed fixes a program on every platform.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// bag returns op names to pick from, each left out or repeated up to three times. Programs that lack some ops and are
// heavy in others reach states that an even mix does not: with an idle hook always about, the loop would never sleep.
func (d dice) bag(names ...string) []string {
	var bag []string
	for _, name := range names {
		for range pick(d, 0, 0, 1, 1, 2, 3) {
			bag = append(bag, name)
		}
	}
	return bag
}

func (p program) uses(name string) bool {
	for _, s := range p {
		if slices.ContainsFunc(s.ops, func(o op) bool { return o.name == name }) {
			return true
		}
	}
	return false
}
