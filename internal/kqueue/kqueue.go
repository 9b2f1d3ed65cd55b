//go:build darwin || (linux && kqueuemodel)

// Package kqueue reports the readiness of descriptors through kevent: that of macOS or,
// in tests on Linux, that of a model.
package kqueue

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// Queue is a kqueue. Only Wake is safe for concurrent use.
type Queue struct {
	mu sync.Mutex // keeps Wake from using the number after Close
	kq int

	events []kevent
	ready  []Event
	index  map[int32]int // of each descriptor in ready
}

// Events is a set of directions.
type Events uint8

// The directions.
const (
	Readable Events = 1 << iota
	Writable

	allEvents = Readable | Writable
	eventBits = 2 // the width of allEvents
)

// Event says that a descriptor is ready.
type Event struct {
	FD     int32
	Events Events
}

const wakeIdent = 0 // of the user event that ends a wait

// Open opens the queue. A call that finds at least batch descriptors ready may stop there.
func (q *Queue) Open(batch int) (err error) {
	if errno := fault.Errno(fault.Open); errno != 0 {
		return os.NewSyscallError("kqueue", errno)
	}
	q.kq, err = sysKqueue()
	if err != nil {
		return os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(q.kq)
	if err := q.change(kevent{Ident: wakeIdent, Filter: evfiltUser, Flags: evAdd | evClear}); err != nil {
		return errors.Join(err, q.Close())
	}
	q.events = make([]kevent, 2*batch) // a descriptor has a filter for each direction
	q.index = make(map[int32]int)
	return nil
}

// change applies one change. With no event list, a failure is the call's own error.
func (q *Queue) change(c kevent) error {
	_, err := sysKevent(q.kq, []kevent{c}, nil, nil)
	if errors.Is(err, unix.EINTR) {
		return nil // changes are applied before anything can be interrupted
	}
	return os.NewSyscallError("kevent", err)
}

// Set changes a level-triggered interest. It adds before it removes, so that a failure
// can be undone without needing memory.
func (q *Queue) Set(fd int, from, to Events) error {
	added, removed := to&^from, from&^to
	if err := q.add(fd, evfiltRead, added&Readable); err != nil {
		return err
	}
	if err := q.add(fd, evfiltWrite, added&Writable); err != nil {
		return errors.Join(err, q.remove(fd, evfiltRead, added&Readable))
	}
	return errors.Join(q.remove(fd, evfiltRead, removed&Readable), q.remove(fd, evfiltWrite, removed&Writable))
}

// add registers the filter for one direction, unless that is 0.
func (q *Queue) add(fd int, filter int16, direction Events) error {
	if direction == 0 {
		return nil
	}
	err := q.change(kevent{Ident: uint64(fd), Filter: filter, Flags: evAdd})
	if errors.Is(err, unix.EPIPE) {
		// Some kernels refuse a pipe whose other end is gone. It is ready for
		// good, so a user event that is never cleared can speak for it.
		return q.change(kevent{Ident: standIn(fd, direction), Filter: evfiltUser, Flags: evAdd, Fflags: noteTrigger})
	}
	return err
}

// remove undoes add.
func (q *Queue) remove(fd int, filter int16, direction Events) error {
	if direction == 0 {
		return nil
	}
	err := q.change(kevent{Ident: uint64(fd), Filter: filter, Flags: evDelete})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBADF) {
		err = q.change(kevent{Ident: standIn(fd, direction), Filter: evfiltUser, Flags: evDelete})
	}
	if errors.Is(err, unix.ENOENT) {
		return nil // closing the descriptor removed it
	}
	return err
}

// standIn is the ident of the user event that reports one direction of fd. It is
// never wakeIdent.
func standIn(fd int, direction Events) uint64 { return uint64(fd)<<eventBits | uint64(direction) }

// Poll returns one event for each ready descriptor, valid until the next Poll or Wait.
func (q *Queue) Poll() ([]Event, error) {
	for {
		// An interrupted look must not pass for "nothing is ready", on which a
		// virtual clock would jump.
		if ready, err := q.fetch(new(unix.Timespec)); !interrupted(err) {
			return ready, err
		}
	}
}

// Wait is Poll, but blocks until an event or a Wake, or for d unless that is negative.
// It may return early.
func (q *Queue) Wait(d time.Duration) ([]Event, error) {
	var timeout *unix.Timespec
	if d >= 0 {
		const longest = 1e6 * time.Second // the kernel refuses huge timeouts
		timeout = new(unix.NsecToTimespec(int64(min(d, longest))))
	}
	ready, err := q.fetch(timeout)
	if interrupted(err) {
		return nil, nil
	}
	return ready, err
}

// interrupted reports whether kevent merely ended early. Expiry should not be an
// error, but Go's own poller allows for ETIMEDOUT too.
func interrupted(err error) bool {
	return errors.Is(err, unix.EINTR) || errors.Is(err, unix.ETIMEDOUT)
}

func (q *Queue) fetch(timeout *unix.Timespec) ([]Event, error) {
	if errno := fault.Errno(fault.Poll); errno != 0 {
		return nil, os.NewSyscallError("kevent", errno)
	}
	n, err := sysKevent(q.kq, nil, q.events, timeout)
	if err != nil {
		return nil, os.NewSyscallError("kevent", err)
	}
	q.ready = q.ready[:0]
	for _, e := range q.events[:n] {
		switch e.Filter {
		case evfiltRead:
			q.fold(int32(e.Ident), Readable)
		case evfiltWrite:
			q.fold(int32(e.Ident), Writable)
		case evfiltUser:
			if e.Ident != wakeIdent {
				q.fold(int32(e.Ident>>eventBits), Events(e.Ident)&allEvents)
			}
		}
	}
	for _, r := range q.ready {
		delete(q.index, r.FD)
	}
	return q.ready, nil
}

// fold merges a descriptor's two filters into one event.
func (q *Queue) fold(fd int32, events Events) {
	if i, seen := q.index[fd]; seen {
		q.ready[i].Events |= events
		return
	}
	q.index[fd] = len(q.ready)
	q.ready = append(q.ready, Event{fd, events})
}

// Wake ends the Wait in progress, or else the next one. It does nothing after Close.
func (q *Queue) Wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kq >= 0 {
		_ = q.change(kevent{Ident: wakeIdent, Filter: evfiltUser, Fflags: noteTrigger}) // the filter lives as long as the queue
	}
}

// Close releases the queue.
func (q *Queue) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	kq := q.kq
	q.kq = -1
	return os.NewSyscallError("close", sysClose(kq))
}
