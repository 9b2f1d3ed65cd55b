package inspect

import (
	"sync"
	"sync/atomic"
	"time"
)

// checksPerLimit is how often a Heartbeat looks within its limit.
const checksPerLimit = 10

// Heartbeat notices that its owner is stuck, at the price of one load for each piece of
// work. A timer asks for a beat now and then, and stays off while the owner rests.
//
// Its methods are the owner's. The zero value is never due, and needs Init before Want.
type Heartbeat struct {
	due     atomic.Bool
	wanted  bool
	beating bool // there has been a beat since it was last found unwanted

	period  time.Duration
	busy    func() bool
	onStuck func()

	mu     sync.Mutex
	timer  *time.Timer
	armed  bool // the timer is set, or check is at work
	missed int
	checks sync.WaitGroup // counts armed
}

// Init has onStuck called, once for each time that the owner is busy for limit without a
// beat. Both functions are called on another goroutine.
func (h *Heartbeat) Init(limit time.Duration, busy func() bool, onStuck func()) {
	h.period, h.busy, h.onStuck = limit/checksPerLimit, busy, onStuck
}

// Want says whether the owner is to be watched. Changing it back and forth is cheap.
func (h *Heartbeat) Want(wanted bool) {
	h.wanted = wanted
	if wanted && !h.beating {
		h.beat()
	}
}

// Beat comes before each piece of work.
func (h *Heartbeat) Beat() {
	if h.due.Load() {
		h.beat()
	}
}

// Close stops the timer, and waits for a report in progress.
func (h *Heartbeat) Close() {
	h.wanted = false
	h.beat()
	h.checks.Wait()
}

func (h *Heartbeat) beat() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.due.Store(false)
	h.beating, h.missed = h.wanted, 0
	switch {
	case h.wanted && !h.armed:
		h.armed = true
		h.checks.Add(1)
		if h.timer == nil {
			h.timer = time.AfterFunc(h.period, h.check)
		} else {
			h.timer.Reset(h.period)
		}
	case !h.wanted && h.armed:
		stopped := h.timer.Stop()
		if stopped {
			h.disarm()
		}
	}
}

// check is the timer's function. It asks for a beat before it looks at the owner, so one
// that wakes just afterwards sets the timer again.
func (h *Heartbeat) check() {
	h.mu.Lock()
	unanswered := h.due.Swap(true)
	if unanswered {
		h.missed++
	}
	watched := h.beating && h.busy()
	if watched && h.missed < checksPerLimit {
		h.timer.Reset(h.period)
		h.mu.Unlock()
		return
	}
	h.armed = false
	h.mu.Unlock()
	defer h.checks.Done()
	if watched {
		h.onStuck()
	}
}

func (h *Heartbeat) disarm() {
	h.armed = false
	h.checks.Done()
}
