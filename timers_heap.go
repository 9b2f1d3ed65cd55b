package evloop

import (
	"iter"
	"slices"
	"time"
)

// timerHeap orders started timers by deadline, then by start order. It is a 4-ary
// min-heap with two shortcuts:
//
//   - Timers of one duration are started in deadline order, so they form a chain
//     and only its head takes a place in the heap.
//   - A timer that is pushed back keeps its place, which is then a lower bound. It
//     is moved when it surfaces, however often it was pushed back before.
type timerHeap struct {
	entries    []heapEntry
	tails      *[tailSlots]chainTail // nil while the heap is too small for chains to pay
	prefetched int32                 // only keeps those loads from being optimised away
	seq        uint64                // of the latest start
}

const (
	prefetchEvery = 64 // firings
	heapArity     = 4
	tailBits      = 10
	tailSlots     = 1 << tailBits
	chainAbove    = 32   // heap entries
	minHeapShrink = 1024 // a smaller capacity is kept
)

// heapEntry has its key inline, so that sifting does not visit the timers.
type heapEntry struct {
	when instant
	seq  uint64
	head *Timer
}

func (a *heapEntry) before(b *heapEntry) bool {
	return a.when < b.when || a.when == b.when && a.seq < b.seq
}

// chainTail caches the last timer of a duration. Losing it only starts a new chain.
type chainTail struct {
	duration time.Duration
	timer    *Timer
}

// timerPlace is a timer's position in its heap.
type timerPlace struct {
	when       instant
	seq        uint64
	prev, next *Timer    // in the chain
	index      int32     // in entries, for a chain's head
	slot       uint16    // in tails
	role       timerRole // says which heap
	pushedBack bool      // when and seq may be later than this place
}

func (h *timerHeap) empty() bool { return len(h.entries) == 0 }

// earliest returns the first deadline, or never.
func (h *timerHeap) earliest() instant {
	if h.empty() {
		return never
	}
	return h.due(never).when
}

// due returns the first timer if its deadline is no later than now.
func (h *timerHeap) due(now instant) *Timer {
	for len(h.entries) > 0 && h.entries[0].when <= now {
		t := h.entries[0].head
		if !t.pushedBack {
			return t
		}
		h.remove(t)
		h.push(t)
	}
	return nil
}

// prefetch reads the timers that a long pass will soon need. These loads overlap,
// where the pass would wait for memory once per timer.
func (h *timerHeap) prefetch() {
	for _, e := range h.entries[:min(len(h.entries), 2*prefetchEvery)] {
		if next := e.head.next; next != nil {
			h.prefetched += next.owed + next.index // a timer spans two cache lines
		}
	}
}

// add starts t, whose deadline when is a delay of d.
func (h *timerHeap) add(t *Timer, when instant, d time.Duration) {
	h.seq++
	t.when, t.seq, t.pushedBack = when, h.seq, false
	if h.tails == nil {
		if len(h.entries) < chainAbove {
			h.push(t)
			return
		}
		h.tails = new([tailSlots]chainTail)
	}
	t.slot = h.slotFor(d)
	tail := &h.tails[t.slot]
	if last := tail.timer; last != nil && tail.duration == d && last.when <= when {
		last.next, t.prev = t, last
	} else {
		h.push(t)
	}
	*tail = chainTail{d, t}
}

// slotFor picks between the two slots that d hashes to.
func (h *timerHeap) slotFor(d time.Duration) uint16 {
	const golden = 0x9e3779b97f4a7c15
	i := uint16(uint64(d) * golden >> (64 - tailBits))
	if first := &h.tails[i]; first.duration != d && (first.timer != nil || h.tails[i^1].duration == d) {
		return i ^ 1
	}
	return i
}

// move restarts t, which is in the heap.
func (h *timerHeap) move(t *Timer, when instant, d time.Duration) {
	if when < t.when {
		h.remove(t)
		h.add(t, when, d)
		return
	}
	h.seq++
	t.when, t.seq, t.pushedBack = when, h.seq, true
}

func (h *timerHeap) remove(t *Timer) {
	prev, next := t.prev, t.next
	t.prev, t.next, t.pushedBack = nil, nil, false
	if next != nil {
		next.prev = prev
	} else if h.tails != nil && h.tails[t.slot].timer == t {
		h.tails[t.slot].timer = prev
	}
	switch i := int(t.index); {
	case prev != nil:
		prev.next = next
	case next == nil:
		h.deleteAt(i)
	case next.pushedBack: // its place is known only to be no earlier than this one
		h.entries[i].head, next.index = next, t.index
	default:
		h.siftDown(i, heapEntry{next.when, next.seq, next})
	}
}

// all yields the timers in no particular order. They must not change meanwhile.
func (h *timerHeap) all() iter.Seq[*Timer] {
	return func(yield func(*Timer) bool) {
		for _, e := range h.entries {
			for t := e.head; t != nil; t = t.next {
				if !yield(t) {
					return
				}
			}
		}
	}
}

func (h *timerHeap) push(t *Timer) {
	n := len(h.entries)
	if n == cap(h.entries) {
		h.entries = slices.Grow(h.entries, n+1) // append's gentler growth copies a large heap five times over
	}
	h.entries = h.entries[:n+1]
	h.siftUp(n, heapEntry{t.when, t.seq, t})
}

func (h *timerHeap) deleteAt(i int) {
	n := len(h.entries) - 1
	last := h.entries[n]
	h.entries[n] = heapEntry{}
	h.entries = h.entries[:n]
	switch {
	case i == n:
	case i > 0 && last.before(&h.entries[(i-1)/heapArity]):
		h.siftUp(i, last)
	default:
		h.siftDown(i, last)
	}
	if c := cap(h.entries); c > minHeapShrink && n < c/8 {
		h.entries = append(make([]heapEntry, 0, c/4), h.entries...)
	}
}

// siftUp stores e at or above the hole at i.
func (h *timerHeap) siftUp(i int, e heapEntry) {
	for i > 0 {
		parent := (i - 1) / heapArity
		if !e.before(&h.entries[parent]) {
			break
		}
		h.store(i, h.entries[parent])
		i = parent
	}
	h.store(i, e)
}

// siftDown stores e at or below the hole at i.
func (h *timerHeap) siftDown(i int, e heapEntry) {
	entries := h.entries
	for first := i*heapArity + 1; first < len(entries); first = i*heapArity + 1 {
		least := first
		for c := first + 1; c < min(first+heapArity, len(entries)); c++ {
			if entries[c].before(&entries[least]) {
				least = c
			}
		}
		if !entries[least].before(&e) {
			break
		}
		h.store(i, entries[least])
		i = least
	}
	h.store(i, e)
}

func (h *timerHeap) store(i int, e heapEntry) {
	h.entries[i] = e
	e.head.index = int32(i)
}
