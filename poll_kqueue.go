//go:build darwin || kqueuemodel

package evloop

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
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

func (p *poller) open() (err error) {
	if p.kq, err = sysKqueue(); err != nil {
		return os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(p.kq)
	if err := p.change(kevent{Filter: evfiltUser, Flags: evAdd | evClear}); err != nil {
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

func (p *poller) set(fd int, from, to Events) error {
	if err := p.setFilter(fd, evfiltRead, from&Readable, to&Readable); err != nil {
		return err
	}
	if err := p.setFilter(fd, evfiltWrite, from&Writable, to&Writable); err != nil {
		return errors.Join(err, p.setFilter(fd, evfiltRead, to&Readable, from&Readable))
	}
	return nil
}

func (p *poller) setFilter(fd int, filter int16, from, to Events) error {
	if from == to {
		return nil
	}
	if to != 0 {
		return p.change(kevent{Ident: uint64(fd), Filter: filter, Flags: evAdd})
	}
	err := p.change(kevent{Ident: uint64(fd), Filter: filter, Flags: evDelete})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBADF) {
		return nil // closing the descriptor removed it
	}
	return err
}

func (p *poller) poll() ([]readiness, error) { return p.fetch(new(unix.Timespec)) }

func (p *poller) wait(now, deadline instant) ([]readiness, error) {
	// A thread that blocks keeps its processor for a while, along with the
	// goroutines that callbacks have just made runnable.
	runtime.Gosched()
	if deadline == never {
		return p.fetch(nil)
	}
	const longest = 1e6 * time.Second // the kernel refuses huge timeouts
	timeout := unix.NsecToTimespec(int64(min(time.Duration(deadline-now), longest)))
	return p.fetch(&timeout)
}

func (p *poller) fetch(timeout *unix.Timespec) ([]readiness, error) {
	n, err := sysKevent(p.kq, nil, p.events[:], timeout)
	if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ETIMEDOUT) {
		return nil, nil
	} else if err != nil {
		return nil, os.NewSyscallError("kevent", err)
	}
	p.ready = p.ready[:0]
	for _, e := range p.events[:n] {
		switch e.Filter {
		case evfiltRead:
			p.fold(int32(e.Ident), Readable)
		case evfiltWrite:
			p.fold(int32(e.Ident), Writable)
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
		_ = p.change(kevent{Filter: evfiltUser, Fflags: noteTrigger}) // the filter lives as long as the queue
	}
}

func (p *poller) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	kq := p.kq
	p.kq = -1
	return os.NewSyscallError("close", sysClose(kq))
}
