package kqueue

import "golang.org/x/sys/unix"

type kevent = unix.Kevent_t

const (
	evfiltRead  = unix.EVFILT_READ
	evfiltWrite = unix.EVFILT_WRITE
	evfiltUser  = unix.EVFILT_USER
	evAdd       = unix.EV_ADD
	evDelete    = unix.EV_DELETE
	evClear     = unix.EV_CLEAR
	noteTrigger = unix.NOTE_TRIGGER
)

func sysKqueue() (int, error) { return unix.Kqueue() }

func sysKevent(kq int, changes, events []kevent, timeout *unix.Timespec) (int, error) {
	return unix.Kevent(kq, changes, events, timeout)
}

func sysClose(fd int) error { return unix.Close(fd) }
