//go:build linux

package kqmodel

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	darwinFilters = 17 // Darwin's filters are -1 to -17
	modelledFlags = EV_ADD | EV_DELETE | EV_ENABLE | EV_DISABLE | EV_ONESHOT | EV_CLEAR | EV_RECEIPT | EV_DISPATCH
)

// applyAll applies changes in order and returns how many it echoed into events,
// or -1 and the error of a change that there was no room to echo.
func (q *queue) applyAll(changes, events []Kevent_t) (int, error) {
	n := 0
	for _, c := range changes {
		errno := q.apply(c)
		switch {
		case n < len(events) && (errno != 0 || c.Flags&EV_RECEIPT != 0):
			c.Flags |= EV_ERROR
			c.Data = int64(errno)
			events[n] = c
			n++
		case errno != 0:
			return -1, errno
		}
	}
	return n, nil
}

func (q *queue) apply(c Kevent_t) unix.Errno {
	if c.Filter >= 0 || c.Filter < -darwinFilters {
		return unix.EINVAL
	}
	if !modelled(c) {
		panic(fmt.Sprintf("kqmodel: not modelled: filter %d, flags %#x, fflags %#x", c.Filter, c.Flags, c.Fflags))
	}
	nt := q.notes[key{c.Ident, c.Filter}]
	if nt == nil || q.dropIfStale(nt) {
		if c.Flags&(EV_ADD|EV_DELETE) != EV_ADD {
			return unix.ENOENT
		}
		var errno unix.Errno
		if nt, errno = q.add(c); errno != 0 {
			return errno
		}
	}
	switch {
	case c.Flags&EV_DELETE != 0:
		q.drop(nt)
		return 0
	case c.Flags&EV_DISABLE != 0:
		nt.disabled = true
		q.ready.remove(nt)
	case c.Flags&EV_ENABLE != 0:
		nt.disabled = false
	}
	nt.data, nt.udata = c.Data, c.Udata
	if c.Fflags&NOTE_TRIGGER != 0 {
		nt.triggered = true
	}
	if _, fires := nt.test(); fires {
		q.activate(nt)
	}
	return 0
}

func modelled(c Kevent_t) bool {
	if c.Flags&^modelledFlags != 0 {
		return false
	}
	switch c.Filter {
	case EVFILT_READ, EVFILT_WRITE:
		return c.Fflags == 0
	case EVFILT_USER:
		return c.Fflags&^NOTE_TRIGGER == 0
	}
	return false
}

func (q *queue) add(c Kevent_t) (*note, unix.Errno) {
	if errno := injector.addError(c.Filter); errno != 0 {
		return nil, errno
	}
	q.serial++
	nt := &note{key: key{c.Ident, c.Filter}, flags: c.Flags, serial: q.serial}
	if c.Filter != EVFILT_USER {
		var errno unix.Errno
		if nt.file, errno = watch(q.set(c.Filter), nt.key, nt.serial); errno != 0 {
			return nil, errno
		}
	}
	q.notes[nt.key] = nt
	return nt, 0
}

func (q *queue) activate(nt *note) {
	if !nt.disabled {
		q.ready.push(nt)
	}
}

func (q *queue) drop(nt *note) {
	delete(q.notes, nt.key)
	q.ready.remove(nt)
	if nt.file != nil {
		nt.file.unwatch()
	}
}

// dropIfStale drops a key whose descriptor was closed without Close, which
// Darwin would have done at the time, and reports whether it did.
func (q *queue) dropIfStale(nt *note) bool {
	if nt.file == nil || nt.file.stillOpen() {
		return false
	}
	q.drop(nt)
	return true
}
