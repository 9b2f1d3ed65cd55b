package child

import (
	"errors"
	"io"
	"os"
	"reflect"
	"sync"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/oserr"
)

// Nothing can interrupt the command's reader or writer, so a copier that is stuck in
// one is left to its goroutine after a while.
const (
	readerGrace = 250 * time.Millisecond // for each Read once the child has exited
	writerGrace = time.Second            // for the Write in progress when it is killed
)

var errWriterStuck = errors.New("evloop: a Write on cmd.Stdout or cmd.Stderr did not return")

// A copier moves bytes, on a goroutine, between a child and a cmd.Stdin, Stdout or
// Stderr that is not a file. Package exec has copiers too, but nothing can stop them,
// and it does not tell of the child's exit until they are done.
type copier struct {
	pipe *os.File
	from io.Reader // either this
	to   io.Writer // or this

	mu      sync.Mutex
	done    func(error) // nil once called
	reading bool        // in from.Read
	limited bool        // each Read has readerGrace
	giveUp  *time.Timer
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

func (c *copier) copy() error {
	if c.to != nil {
		_, err := io.Copy(c.to, c.pipe)
		return err
	}
	_, err := io.Copy(c.pipe, c)
	if failed, ok := errors.AsType[*os.PathError](err); ok && failed.Op == "write" && errors.Is(oserr.Match(err), syscall.EPIPE) {
		return nil // a child need not read it all
	}
	return err
}

// Read reads the command's reader.
func (c *copier) Read(p []byte) (int, error) {
	c.setReading(true)
	defer c.setReading(false)
	return c.from.Read(p)
}

func (c *copier) setReading(reading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading = reading
	c.stopGiveUp()
	if reading && c.limited {
		c.giveUpAfter(readerGrace)
	}
}

// limitReads stops a reader that has nothing to give from holding the copier up.
func (c *copier) limitReads() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limited = true
	if c.reading {
		c.giveUpAfter(readerGrace)
	}
}

// abandon stops the command's reader or writer from holding up a stopped copier.
func (c *copier) abandon() {
	c.limitReads()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.to != nil {
		c.giveUpAfter(writerGrace)
	}
}

// stop closes the pipe, and reports whether there may have been more to pass through it.
func (c *copier) stop() (cut bool) {
	c.mu.Lock()
	waitingForInput := c.reading
	c.mu.Unlock()
	err := c.pipe.Close()
	return err == nil && !waitingForInput
}

func (c *copier) giveUpAfter(d time.Duration) {
	if c.giveUp != nil || c.done == nil {
		return
	}
	c.giveUp = time.AfterFunc(d, func() {
		_ = c.pipe.Close() // stop may have come first
		if c.to != nil {
			c.report(errWriterStuck)
		} else {
			c.report(nil)
		}
	})
}

func (c *copier) stopGiveUp() {
	if c.giveUp != nil {
		c.giveUp.Stop()
		c.giveUp = nil
	}
}

// report passes on the first result only.
func (c *copier) report(err error) {
	c.mu.Lock()
	done := c.done
	c.done = nil
	c.stopGiveUp()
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
