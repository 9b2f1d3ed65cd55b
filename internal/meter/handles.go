package meter

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Handles counts a loop's open handles by kind. It is safe for concurrent use.
type Handles struct {
	timers, hooks atomic.Int64 // these come and go too fast for a lock

	mu    sync.Mutex
	kinds []kindCount
}

// Kind stands for the name of a kind of handle, in one byte. Zero is no kind.
type Kind uint8

type kindCount struct {
	name string
	open int
}

// AddTimers changes the number of started timers by n.
func (h *Handles) AddTimers(n int64) { h.timers.Add(n) }

// AddHooks changes the number of started hooks by n.
func (h *Handles) AddHooks(n int64) { h.hooks.Add(n) }

// Add counts one handle of the kind called name.
func (h *Handles) Add(name string) Kind {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.kinds, func(k kindCount) bool { return k.name == name })
	if i < 0 {
		i = len(h.kinds)
		h.kinds = append(h.kinds, kindCount{name: name})
	}
	h.kinds[i].open++
	return Kind(i + 1)
}

// Remove undoes the Add that returned kind.
func (h *Handles) Remove(kind Kind) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kinds[kind-1].open--
}

// Snapshot returns the counts that are not zero.
func (h *Handles) Snapshot() map[string]int {
	open := make(map[string]int)
	add := func(kind string, n int) {
		if n > 0 {
			open[kind] += n
		}
	}
	add("timer", int(h.timers.Load()))
	add("hook", int(h.hooks.Load()))
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, k := range h.kinds {
		add(k.name, k.open)
	}
	return open
}
