package backoff

import (
	"runtime"
	"time"
)

const (
	maxYields = 8
	promptly  = 10 * time.Microsecond
)

// Awaiter yields to other goroutines in the hope of an answer from one. Like a [Spinner] it
// tries ever more rarely unless most tries succeed, and a slow answer is no success.
type Awaiter struct{ pace Spinner }

var origin = time.Now() // time.Since reads one clock, where time.Now reads two

// Await may yield until answered reports true, for a few microseconds.
func (a *Awaiter) Await(answered func() bool) {
	tries := a.pace.Begin()
	if !tries {
		a.pace.End(true)
		return
	}
	start, found, prompt := time.Since(origin), false, true
	for yields := 0; yields < maxYields && prompt && !found; yields++ {
		runtime.Gosched()
		found, prompt = answered(), time.Since(origin)-start < promptly
	}
	a.pace.End(found && prompt)
}
