//go:build !portable

package evloop

import (
	"runtime"
	"time"

	"github.com/evloop/evloop/internal/kqueue"
)

// poller is a back end that blocks in a kqueue.Queue, which Go's network poller cannot watch.
type poller struct {
	queue kqueue.Queue
	ready []readiness
}

func (p *poller) open() error { return p.queue.Open(pollBatch) }

// set relies on both packages giving the directions the same values.
func (p *poller) set(fd int, from, to Events) error {
	return p.queue.Set(fd, kqueue.Events(from), kqueue.Events(to))
}

func (p *poller) poll() ([]readiness, error) { return p.translate(p.queue.Poll()) }

func (p *poller) wait(now, deadline instant) ([]readiness, error) {
	// A thread that blocks keeps its processor for a while, along with the
	// goroutines that callbacks have just made runnable. So they go first, and the
	// time they take comes off the timeout.
	start := time.Now()
	runtime.Gosched()
	timeout := time.Duration(-1)
	if deadline != never {
		timeout = max(time.Duration(deadline-now)-time.Since(start), 0)
	}
	return p.translate(p.queue.Wait(timeout))
}

func (p *poller) wake() { p.queue.Wake() }

func (p *poller) close() error { return p.queue.Close() }

func (p *poller) translate(events []kqueue.Event, err error) ([]readiness, error) {
	p.ready = p.ready[:0]
	for _, e := range events {
		p.ready = append(p.ready, readiness{e.FD, Events(e.Events)})
	}
	return p.ready, err
}
