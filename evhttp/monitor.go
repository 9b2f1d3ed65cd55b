package evhttp

import (
	"context"
	"errors"
	"sync"

	"github.com/evloop/evloop"
)

var errCannotWait = errors.New("evhttp: a callback cannot wait for the client; use a task")

// A monitor is a mutex and a condition for goroutines and tasks alike. Who calls decides
// how it waits, since a handler may pass its writer and body to anyone.
type monitor struct {
	mu      sync.Mutex
	changed sync.Cond     // for goroutines that wait
	waiters []func(error) // for tasks that wait
}

// await returns when something may have changed. It needs mu, and releases it meanwhile. A
// cancelled task gets its context's error instead, if interrupts says so of that.
func (m *monitor) await(l *evloop.Loop, interrupts func(error) bool) error {
	t, onLoop := l.Caller()
	if !onLoop {
		m.changed.Wait()
		return nil
	}
	if t == nil {
		return errCannotWait
	}
	cancelled := t.Context().Err()
	if cancelled != nil && interrupts(cancelled) {
		return cancelled
	}
	suspended := false
	var stop func() bool
	defer func() { // also when the task is unwound
		if stop != nil {
			stop()
		}
		if suspended {
			m.mu.Lock()
		}
	}()
	return t.Await(func(ctx context.Context, done func(error)) {
		m.waiters, suspended = append(m.waiters, done), true
		m.mu.Unlock()
		if cancelled == nil {
			stop = l.OnCancel(ctx, m.wakeForCancellation)
		}
	})
}

// wake has all who wait test their conditions again. It needs mu, and the loop.
func (m *monitor) wake() {
	m.changed.Broadcast()
	for _, resume := range m.waiters {
		resume(nil)
	}
	clear(m.waiters)
	m.waiters = m.waiters[:0]
}

// wakeForCancellation wakes everyone, so that no entry outlives its wait.
func (m *monitor) wakeForCancellation(error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wake()
}
