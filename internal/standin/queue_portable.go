//go:build !(linux || darwin) || portable

package standin

import (
	"errors"
	"fmt"
	"time"
)

var errNoPoller = fmt.Errorf("the portable back end cannot watch descriptors: %w", errors.ErrUnsupported)

// Events is a set of directions.
type Events uint8

// Event is a descriptor that is ready.
type Event struct {
	FD     int32
	Events Events
}

// Queue is the portable back end's poller. Goroutines do the waiting for I/O and wake
// it, so it only has to sleep.
type Queue struct{ *Waiter }

// Open comes before any other method.
func (q *Queue) Open(int) error {
	q.Waiter = NewWaiter()
	return nil
}

// Set refuses every descriptor.
func (*Queue) Set(int, Events, Events) error { return errNoPoller }

// Poll finds nothing.
func (*Queue) Poll() ([]Event, error) { return nil, nil }

// Wait is Sleep.
func (q *Queue) Wait(timeout time.Duration) ([]Event, error) {
	q.Sleep(timeout)
	return nil, nil
}

// Close has nothing to release.
func (*Queue) Close() error { return nil }
