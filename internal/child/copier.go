package child

import (
	"errors"
	"io"
	"os"
	"reflect"
	"sync"
	"syscall"
	"time"
)

// readerGrace is how long a stopped copier gets to come back from cmd.Stdin's Read,
// which may wait for input that never comes.
const readerGrace = 250 * time.Millisecond

// A copier moves bytes, on a goroutine, between a child and a cmd.Stdin, Stdout or
// Stderr that is not a file. Package exec has copiers too, but nothing can stop them,
// and it does not tell of the child's exit until they are done.
type copier struct {
	pipe    *os.File
	copy    func() error
	isInput bool

	mu    sync.Mutex
	done  func(error) // nil once called
	grace *time.Timer
}

func newInputCopier(pipe *os.File, from io.Reader) *copier {
	return &copier{pipe: pipe, isInput: true, copy: func() error {
		_, err := io.Copy(pipe, from)
		if errors.Is(err, syscall.EPIPE) { // a child need not read it all
			return nil
		}
		return err
	}}
}

func newOutputCopier(pipe *os.File, to io.Writer) *copier {
	return &copier{pipe: pipe, copy: func() error {
		_, err := io.Copy(to, pipe)
		return err
	}}
}

func (c *copier) start(done func(error)) {
	c.done = done
	go func() {
		err := c.copy()
		stopped := c.pipe.Close() != nil
		if stopped && errors.Is(err, os.ErrClosed) {
			err = nil
		}
		c.report(err)
	}()
}

// stop makes the copier end soon, and reports whether it was still copying.
func (c *copier) stop() bool {
	if err := c.pipe.Close(); err != nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isInput && c.done != nil {
		c.grace = time.AfterFunc(readerGrace, func() { c.report(nil) })
	}
	return true
}

// report passes on the first result only.
func (c *copier) report(err error) {
	c.mu.Lock()
	done := c.done
	c.done = nil
	if c.grace != nil {
		c.grace.Stop()
	}
	c.mu.Unlock()
	if done != nil {
		done(err)
	}
}

func needsCopier[T any](readerOrWriter T) bool {
	switch any(readerOrWriter).(type) {
	case nil, *os.File:
		return false
	}
	return true
}

// sameWriter reports whether one copier must serve both, so that writes do not overlap.
func sameWriter(a, b io.Writer) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }
