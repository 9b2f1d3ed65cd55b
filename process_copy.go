package evloop

import (
	"cmp"
	"errors"
	"io"
	"os"
	"reflect"
	"time"

	"golang.org/x/sys/unix"
)

// A copier moves bytes, on a goroutine, between a child and a cmd.Stdin, Stdout or
// Stderr that is not a file. Package exec has copiers too, but nothing can stop them,
// and it does not tell of the child's exit until they are done.
type copier struct {
	pipe  *os.File
	copy  func() error
	feeds bool // it writes the child's input

	process *Process
	ended   bool
	grace   *time.Timer
}

// readerGrace is how long a stopped copier gets to come back from cmd.Stdin's Read,
// which may wait for input that never comes.
const readerGrace = 250 * time.Millisecond

func needsCopier[T any](readerOrWriter T) bool {
	switch any(readerOrWriter).(type) {
	case nil, *os.File:
		return false
	}
	return true
}

// sameWriter reports whether one copier must serve both, so that writes do not overlap.
func sameWriter(a, b io.Writer) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }

// copyFrom returns the child's end of a pipe that r will fill.
func (w *wiring) copyFrom(r io.Reader) (*os.File, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	w.childEnds = append(w.childEnds, theirs)
	w.copiers = append(w.copiers, &copier{pipe: ours, feeds: true, copy: func() error {
		if _, err := io.Copy(ours, r); !errors.Is(err, unix.EPIPE) { // a child need not read it all
			return err
		}
		return nil
	}})
	return theirs, nil
}

// copyTo returns the child's end of a pipe that will be emptied into to.
func (w *wiring) copyTo(to io.Writer) (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	w.childEnds = append(w.childEnds, theirs)
	w.copiers = append(w.copiers, &copier{pipe: ours, copy: func() error {
		_, err := io.Copy(to, ours)
		return err
	}})
	return theirs, nil
}

func (c *copier) start(p *Process) {
	c.process = p
	go func() {
		err := c.copy()
		if c.pipe.Close() != nil && errors.Is(err, os.ErrClosed) {
			err = nil // stop came first
		}
		c.report(err)
	}()
}

// report may be called from any goroutine. Only the first report counts.
func (c *copier) report(err error) {
	p := c.process
	p.loop.enqueue(step(func() {
		if c.ended {
			return
		}
		if c.ended = true; c.grace != nil {
			c.grace.Stop()
		}
		p.err = cmp.Or(p.err, err)
		p.partEnded()
	}))
}

// stop makes the copier end soon, and reports whether that cut output short.
func (c *copier) stop() (cut bool) {
	if c.ended || c.pipe.Close() != nil {
		return false
	}
	if c.feeds { // on Go's clock, since a closing loop runs no timers
		c.grace = time.AfterFunc(readerGrace, func() { c.report(nil) })
	}
	return !c.feeds
}
