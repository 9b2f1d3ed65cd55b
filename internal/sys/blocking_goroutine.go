//go:build !unix || solaris || aix

package sys

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"
)

const (
	writePiece  = 4096                   // so that a slow reader shows as progress
	writeGrace  = 250 * time.Millisecond // after which an interrupted write counts as waiting
	cancelTries = 1000
)

// Blocking reads or writes a descriptor that nothing can poll. Each call runs on a
// goroutine with memory of its own, so that one which cannot be cancelled can be left behind.
type Blocking struct {
	fd          int
	file        io.ReadWriteCloser
	disk        bool // it never waits for another process
	interrupt   func()
	interrupted chan struct{}
	cut         bool   // a call was cut short, and may have moved bytes that it did not count
	input       []byte // what reads fill
}

type transfer struct {
	n   int
	err error
}

// NewBlocking works on a duplicate of fd.
func NewBlocking(fd int) (*Blocking, error) {
	own, err := DupFD(fd)
	if err != nil {
		return nil, err
	}
	b := &Blocking{fd: own, file: openBlocking(own), disk: isDisk(own), interrupted: make(chan struct{})}
	b.interrupt = sync.OnceFunc(func() { close(b.interrupted) })
	return b, nil
}

// Read waits for input. It returns 0 and nil at the end, and EAGAIN once interrupted.
func (b *Blocking) Read(p []byte) (int, error) {
	select {
	case <-b.interrupted:
		return 0, syscall.EAGAIN
	default:
	}
	if len(b.input) < len(p) {
		b.input = make([]byte, len(p))
	}
	n, err := b.call(b.file.Read, b.input[:len(p)], 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return copy(p, b.input[:n]), err
}

// Write writes the start of p. Once interrupted it waits only for a moment, and returns
// EAGAIN if that was not enough.
func (b *Blocking) Write(p []byte) (n int, err error) {
	if b.disk {
		return b.file.Write(p)
	}
	for began := time.Now(); err == nil && n < len(p) && time.Since(began) < writeGrace; {
		var wrote int
		wrote, err = b.call(b.file.Write, bytes.Clone(p[n:min(len(p), n+writePiece)]), writeGrace)
		n += wrote
	}
	return n, err
}

// Interrupt ends the wait in progress, if any, and all later ones.
func (b *Blocking) Interrupt() { b.interrupt() }

// Close must not overlap with Read or Write.
func (b *Blocking) Close() {
	if b.cut {
		go b.file.Close() // it may have to wait for a call that was left behind
	} else {
		_ = b.file.Close() // a duplicate
	}
}

// call runs move, and cuts it short if it outlasts an interruption by more than grace.
func (b *Blocking) call(move func([]byte) (int, error), p []byte, grace time.Duration) (int, error) {
	if b.cut {
		return 0, syscall.EAGAIN
	}
	done := make(chan transfer, 1)
	go func() {
		n, err := move(p)
		done <- transfer{n, err}
	}()
	select {
	case t := <-done:
		return t.n, t.err
	case <-b.interrupted:
	}
	// A cancellation misses a call that has not yet reached the system, so it is repeated.
	for range cancelTries {
		select {
		case t := <-done:
			b.cut = errors.Is(t.err, syscall.EAGAIN)
			return t.n, t.err
		case <-time.After(grace):
		}
		if !cancelCalls(b.fd) {
			break
		}
		grace = time.Millisecond
	}
	b.cut = true
	return 0, syscall.EAGAIN
}
