//go:build linux && kqueuemodel

package kqueue

import (
	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/kqmodel"
)

// The model's bindings, for tests on Linux. They mirror kernel_darwin.go.

type kevent = kqmodel.Kevent_t

const (
	evfiltRead  = kqmodel.EVFILT_READ
	evfiltWrite = kqmodel.EVFILT_WRITE
	evfiltUser  = kqmodel.EVFILT_USER
	evAdd       = kqmodel.EV_ADD
	evDelete    = kqmodel.EV_DELETE
	evClear     = kqmodel.EV_CLEAR
	noteTrigger = kqmodel.NOTE_TRIGGER
)

func sysKqueue() (int, error) { return kqmodel.Kqueue() }

func sysKevent(kq int, changes, events []kevent, timeout *unix.Timespec) (int, error) {
	return kqmodel.Kevent(kq, changes, events, timeout)
}

func sysClose(fd int) error { return kqmodel.Close(fd) }
