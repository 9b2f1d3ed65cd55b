//go:build !kqueuemodel

package sys

import (
	"runtime"
	"sync"
	"syscall"
	"time"
)

// lateCallLimit is how long a call that begins after Interrupt may block.
const lateCallLimit = 250 * time.Millisecond

// blockingCall is the read or write in progress. A signal alone would not end it, since Go's
// handlers restart calls. But a restarted call looks its descriptor up again, and fails if
// the number has been given to a decoy that is not open in that direction.
type blockingCall struct {
	mu     sync.Mutex
	thread int // 0 between calls
	decoy  int
	cut    bool
	saved  int // the real descriptor, while the decoy has its number
}

// move makes one read or write. If that is cut short with nothing moved, the error is EAGAIN.
func (b *Blocking) move(transfer func(int, []byte) (int, error), p []byte, decoy int) (int, error) {
	call := func() (int, error) { return transfer(b.fd, p) }
	if b.disk {
		return Retry(call)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := &b.call
	c.mu.Lock()
	c.thread, c.decoy, c.cut = syscall.Gettid(), decoy, false
	c.mu.Unlock()
	if b.interrupted.Load() {
		defer time.AfterFunc(lateCallLimit, b.cutCall).Stop()
	}
	n, err := Retry(call)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.thread = 0
	if c.cut {
		_ = syscall.Dup3(c.saved, b.fd, syscall.O_CLOEXEC) // both are open
		Close(c.saved)
		if err != nil {
			err = syscall.EAGAIN
		}
	}
	return n, err
}

// cutCall ends the call in progress, if there is one and a descriptor is free.
func (b *Blocking) cutCall() {
	c := &b.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.thread == 0 || c.cut {
		return
	}
	saved, err := DupFD(b.fd)
	if err != nil {
		return
	}
	c.saved, c.cut = saved, true
	_ = syscall.Dup3(c.decoy, b.fd, syscall.O_CLOEXEC)             // both are open
	_ = syscall.Tgkill(syscall.Getpid(), c.thread, syscall.SIGURG) // the runtime expects stray ones
}
