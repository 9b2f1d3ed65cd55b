package evloop

import (
	"slices"
	"strings"

	"github.com/evloop/evloop/internal/queue"
)

// A Reason is one thing that keeps a loop alive.
type Reason struct {
	// Kind is a handle's kind as in [Stats.Handles], the call that started a request,
	// such as "Submit", or one of "immediate", "hold", "post", "completion" and "close".
	Kind string `json:"kind"`
	// Func is its callback, or for a hold the caller of [Loop.Hold].
	Func Func `json:"func"`
}

// String returns the kind and the callback, as in "timer main.poll (/src/main.go:12)".
func (r Reason) String() string { return strings.TrimSpace(r.Kind + " " + r.Func.String()) }

// WhyAlive lists what keeps the loop alive, and is empty if [Loop.Alive] is false.
// From another goroutine, ask through [Loop.Call].
func (l *Loop) WhyAlive() []Reason {
	var sites []site
	for r := range l.resources() {
		if h := r.base(); h.active && !h.unref {
			sites = append(sites, r.site())
		}
	}
	for im := range l.immediates.All() {
		if im.fn != nil && !im.unref {
			sites = append(sites, site{"immediate", funcPC(im.fn)})
		}
	}
	for owner := range l.requests.all() {
		sites = append(sites, owner.asRequest().site)
	}
	sites = l.pending.appendSites(sites)
	for _, stack := range [...][]closure{l.closing.batch, l.closing.next} {
		for _, c := range stack {
			sites = append(sites, site{"close", funcPC(c.handle.onClose)})
		}
	}

	reasons, funcs := make([]Reason, len(sites)), make(funcCache)
	for i, s := range sites {
		reasons[i] = Reason{s.kind, funcs.at(s.pc)}
	}
	return reasons
}

// appendSites adds the holds, and what is queued.
func (q *pendingQueue) appendSites(sites []site) []site {
	q.mu.Lock()
	defer q.mu.Unlock()
	sites = slices.AppendSeq(sites, q.holds.All())
	for _, items := range [...]*queue.FIFO[pendingItem]{&q.batch, &q.inbox} {
		for item := range items.All() {
			switch item := item.(type) {
			case post:
				sites = append(sites, site{"post", funcPC(item)})
			case *awaitedPost:
				sites = append(sites, site{"post", funcPC(item.fn)})
			case requestOwner:
				if item.asRequest().group == nil { // otherwise it is listed as a request
					sites = append(sites, item.asRequest().site)
				}
			default:
				sites = append(sites, site{kind: "completion"})
			}
		}
	}
	return sites
}
