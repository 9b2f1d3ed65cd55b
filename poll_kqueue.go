//go:build darwin || kqueuemodel

package evloop

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// poller is the kqueue back end. Go's network poller cannot watch a kqueue, so a
// waiting loop blocks a thread in kevent. The system calls come from poll_darwin.go
// or, in tests on Linux, from a model.
type poller struct {
	mu sync.Mutex // keeps wake from using the number after close
	kq int

	events [2 * pollBatch]kevent // a descriptor has a filter for each direction
	ready  []readiness
	index  map[int32]int // of each descriptor in ready
}

const (
	wakeIdent = 0 // of the user event that ends a wait
	eventBits = 2 // the width of allEvents
)

func (p *poller) open() (err error) {
	if errno := fault.Errno(fault.Open); errno != 0 {
		return os.NewSyscallError("kqueue", errno)
	}
	if p.kq, err = sysKqueue(); err != nil {
		return os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(p.kq)
	if err := p.change(kevent{Ident: wakeIdent, Filter: evfiltUser, Flags: evAdd | evClear}); err != nil {
		return errors.Join(err, p.close())
	}
	p.index = make(map[int32]int)
	return nil
}

// change applies one change. With no event list, a failure is the call's own error.
func (p *poller) change(c kevent) error {
	_, err := sysKevent(p.kq, []kevent{c}, nil, nil)
	if errors.Is(err, unix.EINTR) {
		return nil // changes are applied before anything can be interrupted
	}
	return os.NewSyscallError("kevent", err)
}

// set adds before it removes, so that a failure can be undone without needing memory.
func (p *poller) set(fd int, from, to Events) error {
	added, removed := to&^from, from&^to
	if err := p.add(fd, evfiltRead, added&Readable); err != nil {
		return err
	}
	if err := p.add(fd, evfiltWrite, added&Writable); err != nil {
		return errors.Join(err, p.remove(fd, evfiltRead, added&Readable))
	}
	return errors.Join(p.remove(fd, evfiltRead, removed&Readable), p.remove(fd, evfiltWrite, removed&Writable))
}

// add registers the filter for one direction, unless that is 0.
func (p *poller) add(fd int, filter int16, direction Events) error {
	if direction == 0 {
		return nil
	}
	err := p.change(kevent{Ident: uint64(fd), Filter: filter, Flags: evAdd})
	if errors.Is(err, unix.EPIPE) {
		// Some kernels refuse a pipe whose other end is gone. It is ready for
		// good, so a user event that is never cleared can speak for it.
		return p.change(kevent{Ident: standIn(fd, direction), Filter: evfiltUser, Flags: evAdd, Fflags: noteTrigger})
	}
	return err
}

// remove undoes add.
func (p *poller) remove(fd int, filter int16, direction Events) error {
	if direction == 0 {
		return nil
	}
	err := p.change(kevent{Ident: uint64(fd), Filter: filter, Flags: evDelete})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBADF) {
		err = p.change(kevent{Ident: standIn(fd, direction), Filter: evfiltUser, Flags: evDelete})
	}
	if errors.Is(err, unix.ENOENT) {
		return nil // closing the descriptor removed it
	}
	return err
}

// standIn is the ident of the user event that reports one direction of fd. It is
// never wakeIdent.
func standIn(fd int, direction Events) uint64 { return uint64(fd)<<eventBits | uint64(direction) }

func (p *poller) poll() ([]readiness, error) {
	for {
		// An interrupted look must not pass for "nothing is ready", on which a
		// virtual clock would jump.
		if ready, err := p.fetch(new(unix.Timespec)); !interrupted(err) {
			return ready, err
		}
	}
}

func (p *poller) wait(now, deadline instant) ([]readiness, error) {
	// A thread that blocks keeps its processor for a while, along with the
	// goroutines that callbacks have just made runnable. So they go first, and the
	// time they take comes off the timeout.
	start := time.Now()
	runtime.Gosched()
	var timeout *unix.Timespec
	if deadline != never {
		const longest = 1e6 * time.Second // the kernel refuses huge and negative timeouts
		left := min(time.Duration(deadline-now), longest) - time.Since(start)
		timeout = new(unix.NsecToTimespec(int64(max(left, 0))))
	}
	ready, err := p.fetch(timeout)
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

func (p *poller) fetch(timeout *unix.Timespec) ([]readiness, error) {
	if errno := fault.Errno(fault.Poll); errno != 0 {
		return nil, os.NewSyscallError("kevent", errno)
	}
	n, err := sysKevent(p.kq, nil, p.events[:], timeout)
	if err != nil {
		return nil, os.NewSyscallError("kevent", err)
	}
	p.ready = p.ready[:0]
	for _, e := range p.events[:n] {
		switch e.Filter {
		case evfiltRead:
			p.fold(int32(e.Ident), Readable)
		case evfiltWrite:
			p.fold(int32(e.Ident), Writable)
		case evfiltUser:
			if e.Ident != wakeIdent {
				p.fold(int32(e.Ident>>eventBits), Events(e.Ident)&allEvents)
			}
		}
	}
	for _, r := range p.ready {
		delete(p.index, r.fd)
	}
	return p.ready, nil
}

// fold merges a descriptor's two filters into one event.
func (p *poller) fold(fd int32, events Events) {
	if i, seen := p.index[fd]; seen {
		p.ready[i].events |= events
		return
	}
	p.index[fd] = len(p.ready)
	p.ready = append(p.ready, readiness{fd, events})
}

func (p *poller) wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.kq >= 0 {
		_ = p.change(kevent{Ident: wakeIdent, Filter: evfiltUser, Fflags: noteTrigger}) // the filter lives as long as the queue
	}
}

func (p *poller) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	kq := p.kq
	p.kq = -1
	return os.NewSyscallError("close", sysClose(kq))
}
