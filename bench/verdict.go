package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// A verdict is one target beside what was measured.
type verdict struct {
	title, peer  string
	ours, theirs string
	// ratio and want are zero for a limit on allocations, which has no peer.
	ratio, want float64
	met         bool
	// unclear means that the samples lie on both sides of the target.
	unclear bool
	// cpuRatio is the same comparison by CPU time, or zero where the row is not about time.
	cpuRatio float64
}

// reach is the share of its target that a ratio attains. It is zero for a limit on allocations.
func (v verdict) reach() float64 {
	if v.want == 0 {
		return 0
	}
	return v.ratio / v.want
}

// ranked orders verdicts by distance from their targets, the worst first.
func ranked(verdicts []verdict) []verdict {
	return slices.SortedStableFunc(slices.Values(verdicts), func(a, b verdict) int { return cmp.Compare(a.reach(), b.reach()) })
}

// judge gives a verdict on each target whose contenders were all measured.
func judge(rows []row, all results) []verdict {
	var verdicts []verdict
	for _, r := range rows {
		got := all[r.name]
		for _, t := range r.targets {
			m, title := r.metrics[0], r.title
			if t.byCPU {
				m, title = cpuEach, title+", by CPU"
			}
			ours, _ := got.median(r.subject(), m.key)
			peer, theirs, ok := best(got, t.peers, m.key)
			if !ok || ours <= 0 {
				continue
			}
			ourLow, ourHigh := got.bounds(r.subject(), m.key)
			theirLow, theirHigh := got.bounds(peer, m.key)
			v := verdict{
				title: title, peer: peer, ours: m.format(ours), theirs: m.format(theirs),
				ratio: theirs / ours, want: t.ratio, met: theirs/ours >= t.ratio,
				unclear: theirLow < t.ratio*ourHigh && theirHigh >= t.ratio*ourLow,
			}
			if len(t.peers) > 1 {
				v.peer = fmt.Sprintf("%s (best of %d)", peer, len(t.peers))
			}
			if ourCPU, _ := got.median(r.subject(), cpuEach.key); ourCPU > 0 && m.key == timeEach.key {
				theirCPU, _ := got.median(peer, cpuEach.key)
				v.cpuRatio = theirCPU / ourCPU
			}
			verdicts = append(verdicts, v)
		}
		if n, ok := got.median(r.subject(), allocs.key); ok && r.allocs.set {
			verdicts = append(verdicts, verdict{
				title: r.title, ours: allocs.format(n), theirs: fmt.Sprint(r.allocs.max), met: r.allocs.allows(n),
			})
		}
	}
	return verdicts
}

// best returns the peer that costs least. It needs them all, since a missing one might be the best.
func best(got rowResult, peers []string, key string) (peer string, cost float64, ok bool) {
	cost = math.Inf(1)
	for _, p := range peers {
		c, ok := got.median(p, key)
		if !ok {
			return "", 0, false
		}
		if c < cost {
			peer, cost = p, c
		}
	}
	return peer, cost, true
}

func tally(verdicts []verdict) string {
	var ratios, limits struct{ met, unclear, all int }
	for _, v := range verdicts {
		count := &ratios
		if v.peer == "" {
			count = &limits
		}
		count.all++
		if v.unclear {
			count.unclear++
		} else if v.met {
			count.met++
		}
	}
	return fmt.Sprintf("Of %d targets, %d are met, %d missed and %d within the samples' spread; %d of %d limits on allocations are kept.",
		ratios.all, ratios.met, ratios.all-ratios.met-ratios.unclear, ratios.unclear, limits.met, limits.all)
}
