package evloop

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// sortedTimers is what the heap must behave as: deadlines in order, ties by start.
type sortedTimers []sortedTimer

type sortedTimer struct {
	when  instant
	timer *Timer
}

func (s *sortedTimers) add(t *Timer, when instant) {
	i, _ := slices.BinarySearchFunc(*s, when+1, func(e sortedTimer, w instant) int { return cmp.Compare(e.when, w) })
	*s = slices.Insert(*s, i, sortedTimer{when, t})
}

func (s *sortedTimers) remove(t *Timer) (found bool) {
	i := slices.IndexFunc(*s, func(e sortedTimer) bool { return e.timer == t })
	if i >= 0 {
		*s = slices.Delete(*s, i, i+1)
	}
	return i >= 0
}

func TestTimerHeapAgreesWithASortedList(t *testing.T) {
	for seed, shape := range []struct{ timers, durations int }{
		{20, 5},      // too few for chains
		{100, 2},     // long chains, full of ties
		{500, 40},    // many chains
		{500, 400},   // short chains
		{2000, 5000}, // durations collide in the cache of tails, and the heap shrinks at the end
	} {
		rng := rand.New(rand.NewPCG(uint64(seed), 1))
		timers := make([]Timer, shape.timers)
		var h timerHeap
		var list sortedTimers
		var now instant
		fireUpTo := func(limit instant) {
			for timer := h.due(limit); timer != nil; timer = h.due(limit) {
				if len(list) == 0 || list[0] != (sortedTimer{timer.when, timer}) || timer.when > limit {
					t.Fatalf("seed %d: the timer for %d fired out of turn at %d", seed, timer.when, limit)
				}
				h.remove(timer)
				list = list[1:]
			}
			if len(list) > 0 && list[0].when <= limit {
				t.Fatalf("seed %d: the timer for %d did not fire at %d", seed, list[0].when, limit)
			}
		}
		for range 20_000 {
			timer, d := &timers[rng.IntN(len(timers))], time.Duration(rng.IntN(shape.durations))
			switch op := rng.IntN(1000); {
			case op < 10:
				now += instant(rng.IntN(2 + shape.durations/30))
				fireUpTo(now)
			case op < 20:
				if got := h.earliest(); len(list) > 0 && got != list[0].when || len(list) == 0 && got != never {
					t.Fatalf("seed %d: %d is not the earliest deadline", seed, got)
				}
				if held := slices.Collect(h.all()); len(held) != len(list) {
					t.Fatalf("seed %d: the heap holds %d timers, want %d", seed, len(held), len(list))
				}
			case op < 250:
				if list.remove(timer) {
					h.remove(timer)
				}
			default:
				when := now.add(d)
				if op < 300 {
					when = now.add(d - time.Duration(rng.IntN(3))) // an interval that fired late
				}
				if list.remove(timer) {
					h.move(timer, when, d)
				} else {
					h.add(timer, when, d)
				}
				list.add(timer, when)
			}
		}
		fireUpTo(never)
		if !h.empty() {
			t.Errorf("seed %d: entries are left", seed)
		}
	}
}

func TestLateIntervalKeepsItsRate(t *testing.T) {
	l := &Loop{clock: clock{isVirtual: true}}
	interval := l.Every(10, func() {})
	for _, c := range []struct{ now, next instant }{{10, 20}, {23, 30}, {67, 70}, {90, 100}} {
		l.clock.virtual = c.now
		l.runTimers()
		if interval.when != c.next {
			t.Errorf("fired at %d, it is next due at %d, want %d", c.now, interval.when, c.next)
		}
	}
}
