//go:build linux

package kqmodel

import (
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A queue is one kqueue.
type queue struct {
	// One edge-triggered epoll set for each direction, because an EV_CLEAR key
	// must not fire for activity in the other.
	reads, writes int
	bell          int // an eventfd that wakes the sleepers

	mu       sync.Mutex
	notes    map[key]*note
	ready    noteList // keys that may fire; each is tested again at delivery
	serial   int32    // of the latest note
	sleepers int
	awake    sync.Cond // signalled when a sleeper wakes
	rung     bool      // bell is readable
	closed   bool
	edges    [128]unix.EpollEvent
}

func newQueue() (*queue, error) {
	reads, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	writes, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		closeAll(reads)
		return nil, err
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		closeAll(reads, writes)
		return nil, err
	}
	q := &queue{reads: reads, writes: writes, bell: bell, notes: make(map[key]*note)}
	q.awake.L = &q.mu
	return q, nil
}

// fd is the descriptor by which callers know the queue.
func (q *queue) fd() int { return q.reads }

// set is the epoll set that serves a descriptor filter.
func (q *queue) set(filter int16) int {
	if filter == EVFILT_READ {
		return q.reads
	}
	return q.writes
}

// kevent is Kevent with a deadline, of which the zero value means none.
func (q *queue) kevent(changes, events []Kevent_t, deadline time.Time) (int, error) {
	q.mu.Lock()
	defer q.unlock()
	if q.closed {
		return -1, unix.EBADF
	}
	if n, err := q.applyAll(changes, events); n != 0 || len(events) == 0 {
		return n, err
	}
	if errno := injector.waitError(); errno != 0 {
		return -1, errno
	}
	events = injector.limit(events)
	for {
		q.harvest(EVFILT_READ)
		q.harvest(EVFILT_WRITE)
		if n := q.collect(events); n > 0 {
			injector.shuffle(events[:n])
			return n, nil
		}
		var timeout *unix.Timespec
		if !deadline.IsZero() {
			left := time.Until(deadline)
			if left <= 0 {
				return 0, nil
			}
			ts := unix.NsecToTimespec(int64(left))
			timeout = &ts
		}
		if err := q.sleep(timeout); err != nil {
			return -1, err
		}
	}
}

// harvest moves the keys of one filter that saw activity to the ready list.
func (q *queue) harvest(filter int16) {
	for {
		n, err := unix.EpollWait(q.set(filter), q.edges[:], 0)
		must(err) // a wait that cannot sleep cannot be interrupted
		for _, e := range q.edges[:n] {
			// A descriptor closed behind our back stays in the set while a dup
			// lives. The serial tells its edges from those of the number's next owner.
			if nt := q.notes[key{uint64(e.Fd), filter}]; nt != nil && nt.serial == e.Pad {
				q.activate(nt)
			}
		}
		if n < len(q.edges) {
			return
		}
	}
}

// collect delivers from the front of the ready list, visiting no key twice.
func (q *queue) collect(events []Kevent_t) int {
	n := 0
	for left := q.ready.len; left > 0 && n < len(events); left-- {
		nt := q.ready.front
		q.ready.remove(nt)
		if q.dropIfStale(nt) {
			continue
		}
		ev, fires := nt.test()
		if !fires {
			continue
		}
		events[n] = ev
		n++
		if nt.flags&EV_CLEAR != 0 {
			nt.triggered = false
		}
		switch {
		case nt.flags&EV_ONESHOT != 0:
			q.drop(nt)
		case nt.flags&EV_DISPATCH != 0:
			nt.disabled = true
		case nt.flags&EV_CLEAR == 0:
			q.ready.push(nt)
		}
	}
	return n
}

// sleep blocks the thread, as kevent does, until there may be something to
// collect. It releases the lock meanwhile. The ready list must be empty.
func (q *queue) sleep(timeout *unix.Timespec) error {
	flags, err := unix.FcntlInt(uintptr(q.fd()), unix.F_GETFL, 0)
	must(err)
	if flags&unix.O_NONBLOCK != 0 {
		panic("kqmodel: Darwin refuses O_NONBLOCK on a kqueue")
	}
	if q.rung {
		var count [8]byte
		_, err := unix.Read(q.bell, count[:])
		must(err)
		q.rung = false
	}
	fds := [...]unix.PollFd{
		{Fd: int32(q.reads), Events: unix.POLLIN},
		{Fd: int32(q.writes), Events: unix.POLLIN},
		{Fd: int32(q.bell), Events: unix.POLLIN},
	}
	q.sleepers++
	q.mu.Unlock()
	_, err = unix.Ppoll(fds[:], timeout, nil)
	q.mu.Lock()
	q.sleepers--
	q.awake.Signal()
	if q.closed {
		return unix.EBADF
	}
	return err
}

// unlock releases the lock, first waking the sleepers if they have work.
func (q *queue) unlock() {
	if q.ready.len > 0 {
		q.ring()
	}
	q.mu.Unlock()
}

func (q *queue) ring() {
	if q.sleepers == 0 || q.rung {
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, err := unix.Write(q.bell, one[:])
	must(err)
	q.rung = true
}

// forget drops the keys of a descriptor that is about to be closed.
func (q *queue) forget(fd int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, filter := range [...]int16{EVFILT_READ, EVFILT_WRITE} {
		if nt := q.notes[key{uint64(fd), filter}]; nt != nil {
			q.drop(nt)
		}
	}
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.notes = nil
	q.ring()
	for q.sleepers > 0 {
		q.awake.Wait()
	}
	closeAll(q.reads, q.writes, q.bell)
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		must(unix.Close(fd))
	}
}

// must panics if a call on one of the model's own descriptors failed, which
// means that the code under test closed a descriptor it did not own.
func must(err error) {
	if err != nil {
		panic(fmt.Sprintf("kqmodel: a queue's own descriptor failed: %v", err))
	}
}
