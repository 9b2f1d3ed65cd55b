//go:build linux

// Package kqmodel imitates Darwin's kqueue, kevent and close on Linux, so that
// the kqueue back end can be tested where there is no Mac. It is for tests only.
//
// It covers EVFILT_READ, EVFILT_WRITE and EVFILT_USER on real descriptors, and
// panics on any other filter or flag that Darwin has, so that the back end
// cannot come to rely on something unchecked. The model keeps its own table and
// ready list; epoll only tells it when to look at a descriptor again.
//
// It is a reading of XNU, not XNU: it says nothing about Darwin's socket layer,
// devices or timing. It also misses two changes for which Linux gives no
// signal, until the key is next changed: a regular file growing, and a Unix
// socket connecting after it was registered.
package kqmodel

import (
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Kevent_t is a change or an event. It has the name and fields of Darwin's
// unix.Kevent_t, so that the same source builds against either.
type Kevent_t struct {
	Ident  uint64
	Filter int16
	Flags  uint16
	Fflags uint32
	Data   int64
	Udata  *byte
}

// Filters, flags and notes, with Darwin's names and values.
const (
	EVFILT_READ  = -0x1
	EVFILT_WRITE = -0x2
	EVFILT_USER  = -0xa

	EV_ADD      = 0x1
	EV_DELETE   = 0x2
	EV_ENABLE   = 0x4
	EV_DISABLE  = 0x8
	EV_ONESHOT  = 0x10
	EV_CLEAR    = 0x20
	EV_RECEIPT  = 0x40
	EV_DISPATCH = 0x80
	EV_ERROR    = 0x4000
	EV_EOF      = 0x8000

	NOTE_TRIGGER = 0x1000000
)

// queues maps the descriptor of each open queue to its *queue.
var queues sync.Map

// Kqueue opens a queue. It holds three descriptors, all close-on-exec, which
// only [Close] releases.
func Kqueue() (int, error) {
	q, err := newQueue()
	if err != nil {
		return -1, err
	}
	queues.Store(q.fd(), q)
	return q.fd(), nil
}

// Kevent applies changes in order, then waits for events and returns how many
// it stored. A nil timeout waits forever. The two slices may be the same.
//
// A change that fails or has EV_RECEIPT is echoed into events with EV_ERROR set
// and the errno in Data, and the call then returns those entries alone. A
// failure with no room for its echo is returned as the error, and the changes
// after it are not applied.
func Kevent(kq int, changes, events []Kevent_t, timeout *unix.Timespec) (int, error) {
	var deadline time.Time
	if timeout != nil {
		sec, nsec := timeout.Unix()
		if sec < 0 || sec > math.MaxInt32 || nsec < 0 || nsec > 1e9 {
			return -1, unix.EINVAL
		}
		deadline = time.Now().Add(time.Duration(timeout.Nano()))
	}
	v, ok := queues.Load(kq)
	if !ok {
		return -1, unix.EBADF
	}
	return v.(*queue).kevent(changes, events, deadline)
}

// Close closes any descriptor and drops its keys and undelivered events from
// every queue. Closing a queue fails the calls waiting on it with EBADF.
//
// A watched descriptor may also be closed behind the model's back. Its keys are
// then dropped when they are next used, with the same visible result.
func Close(fd int) error {
	if v, ok := queues.LoadAndDelete(fd); ok {
		v.(*queue).close()
		return nil
	}
	for _, v := range queues.Range {
		v.(*queue).forget(fd)
	}
	return unix.Close(fd)
}
