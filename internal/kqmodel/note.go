//go:build linux

package kqmodel

// A key names a registration within a queue.
type key struct {
	ident  uint64
	filter int16
}

// A note is one registration, the counterpart of XNU's knote.
type note struct {
	key
	flags    uint16 // those of the change that added it; later changes leave them alone
	data     int64
	udata    *byte
	serial   int32
	disabled bool

	file      *file // nil for EVFILT_USER
	triggered bool  // EVFILT_USER only

	listed     bool
	prev, next *note
}

// test reports whether the note's condition holds now, and the event it gives.
func (nt *note) test() (ev Kevent_t, fires bool) {
	ev = Kevent_t{Ident: nt.ident, Filter: nt.filter, Flags: nt.flags &^ EV_DISABLE, Udata: nt.udata}
	var s state
	switch nt.filter {
	case EVFILT_READ:
		s = nt.file.readState()
	case EVFILT_WRITE:
		s = nt.file.writeState()
	case EVFILT_USER:
		s = state{fires: nt.triggered, data: nt.data}
	}
	ev.Data = s.data
	if s.eof {
		ev.Flags |= EV_EOF
		if s.failed {
			ev.Fflags = standInError
		}
	}
	return ev, s.fires
}

// A noteList is a first-in, first-out set of notes. It is linked through the
// notes so that waiting allocates nothing, and the loop's own allocation tests
// hold on the model too.
type noteList struct {
	front, back *note
	len         int
}

// push appends nt unless it is already listed.
func (l *noteList) push(nt *note) {
	if nt.listed {
		return
	}
	if l.back == nil {
		l.front = nt
	} else {
		l.back.next = nt
	}
	nt.listed, nt.prev = true, l.back
	l.back = nt
	l.len++
}

// remove takes nt out if it is listed.
func (l *noteList) remove(nt *note) {
	if !nt.listed {
		return
	}
	if nt.prev == nil {
		l.front = nt.next
	} else {
		nt.prev.next = nt.next
	}
	if nt.next == nil {
		l.back = nt.prev
	} else {
		nt.next.prev = nt.prev
	}
	nt.listed, nt.prev, nt.next = false, nil, nil
	l.len--
}
