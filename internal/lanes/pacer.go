package lanes

import (
	"runtime"
	"time"
)

const (
	jobsPerYield = 24
	trivialRun   = 12 * time.Microsecond
)

// pacer has a worker yield during a run of jobs. A report wakes the submitter on the worker's
// processor. Unless it gets to run there, it refills the queue only once that is empty and
// the other processors have gone to sleep.
type pacer struct {
	jobs      int
	began     time.Time
	notBefore time.Time
}

// turn comes between two jobs.
func (p *pacer) turn() {
	p.jobs++
	switch p.jobs {
	case 1:
		p.began = time.Now()
	case jobsPerYield:
		p.jobs = 0
		p.yield()
	}
}

// rest ends the run.
func (p *pacer) rest() { p.jobs = 0 }

func (p *pacer) yield() {
	before := time.Now()
	// With trivial jobs the submitter is the limit, and more contention would only slow it.
	if before.Sub(p.began) < trivialRun || before.Before(p.notBefore) {
		return
	}
	runtime.Gosched()
	after := time.Now()
	p.notBefore = after.Add(after.Sub(before)) // a busy goroutine must not take most of the time
}
