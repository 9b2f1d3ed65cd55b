package evloop

import (
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"time"
)

// writeBurst is how much a connection sends before it lets the rest of the tick run,
// should its peer be so fast that it never has to wait.
const writeBurst = 1 << 20

var (
	errNotInTask = errors.New("evloop: a stream's Conn can read and write only inside a task of its loop, on that task's own goroutine")
	errRecalled  = errors.New("evloop: a stream's Conn cannot read after OnData or PipeTo has taken the input")
)

// taskConn is a stream as tasks see it.
type taskConn struct {
	loop   *Loop
	stream *Stream
	closed bool
	owner  *Task

	restore  inputSettings // the application's, for when it takes the input back
	recalled bool          // it has
	hasEnd   bool          // Read has been given the end, and no callback has

	reading, writing connSide
	into             []byte // the waiting reader's buffer, until input fills it
	filled           int
	burst            int
}

// inputSettings are what a taskConn sets for itself while it has the input.
type inputSettings struct{ paused, throttled bool }

// connSide is one direction. As in package net, one call at a time holds it.
type connSide struct {
	deadline instant
	held     bool
	waiters  waitList
}

// Conn returns the stream as a [net.Conn] for the loop's tasks, so that packages
// such as bufio, encoding/json and net/http's parsers work on it. It replaces OnData
// and OnEnd. Read and Write return an error anywhere but in a task. Close and the deadline
// methods, with which libraries interrupt a connection, pass from other goroutines to the loop.
//
// Read suspends the calling task until there is input, and Write while the backlog is
// above high water. Either gives up when its deadline passes on the loop's clock, or
// the task is cancelled. Close is the stream's, so it delivers what was written. The
// connection also has the method CloseWrite. If the first task to use it panics, the
// stream is aborted; a task that returns leaves it open.
//
// [Stream.OnData] or [Stream.PipeTo] takes the input back, with its end even if Read has
// reported that. See also [Stream.Unread].
func (s *Stream) Conn() net.Conn {
	s.loop.checkOwner("Stream.Conn")
	c, ok := observerOf[*taskConn](s)
	if !ok {
		c = &taskConn{loop: s.loop, stream: s, reading: connSide{deadline: never}, writing: connSide{deadline: never}}
		s.observe(c)
	}
	c.noteUser()
	if s.more.conn == nil && !s.closed {
		c.takeInput()
	}
	return c
}

// readingConn returns the connection that has the stream's input, or nil.
func (s *Stream) readingConn() *taskConn {
	if s.more == nil {
		return nil
	}
	return s.more.conn
}

// connIsIdle reports whether a connection has the input, and no task is waiting for any.
func (s *Stream) connIsIdle() bool {
	c := s.readingConn()
	return c != nil && c.into == nil
}

// recallInput takes the input from the connection, if that has it, for another reader.
func (s *Stream) recallInput() {
	c := s.readingConn()
	if c == nil {
		return
	}
	s.paused, s.throttled = c.restore.paused, c.restore.throttled
	s.more.conn, s.more.staleOffers = nil, 0
	c.recalled = true
	c.giveBackEnd()
	c.reading.waiters.wake((*Task).wakeSoon)
}

func (c *taskConn) takeInput() {
	s := c.stream
	c.restore, c.recalled = inputSettings{s.paused, s.throttled}, false
	s.setPaused(true)    // until the first Read
	s.SetThrottle(false) // Write waits instead
	s.OnData(c.onData)
	s.onEnd, s.more.conn = nil, c
}

func (c *taskConn) onData(p []byte) int {
	if c.into == nil {
		c.stream.setPaused(true)
		return 0
	}
	c.filled, c.into = copy(c.into, p), nil
	c.stream.owed++ // the task may be waiting for its turn behind a flood
	c.reading.waiters.wake((*Task).wakeNext)
	return c.filled
}

// offerEnd leaves the end waiting, like other input, until a Read asks for it. Taking it
// may close the stream, which must not happen while there may be input to give back.
func (c *taskConn) offerEnd() {
	if c.into == nil {
		c.stream.setPaused(true)
		return
	}
	c.hasEnd = true
	c.reading.waiters.wake((*Task).wakeSoon)
	c.stream.endRead()
}

func (c *taskConn) giveBackEnd() {
	if s := c.stream; c.hasEnd && s.life == lifeOpen && s.reading == readEnded {
		c.hasEnd, s.reading = false, readEnding
	}
}

// streamChanged makes the waiting tasks look at the stream again.
func (c *taskConn) streamChanged(*Stream, streamEvent) {
	c.reading.waiters.wake((*Task).wakeSoon)
	c.writing.waiters.wake((*Task).wakeSoon)
}

func (c *taskConn) noteUser() {
	if t := c.loop.tasks.current; t != nil && (c.owner == nil || c.owner.finished) {
		c.owner = t
		t.own(c.stream)
	}
}

// own makes s share the fate of a task that panics.
func (t *Task) own(s *Stream) {
	if len(t.streams) == cap(t.streams) {
		t.streams = slices.DeleteFunc(t.streams, func(s *Stream) bool { return s.closed })
		t.streams = slices.Grow(t.streams, len(t.streams))
	}
	t.streams = append(t.streams, s)
}

// acquire waits for the calling task's turn on one side.
func (c *taskConn) acquire(side *connSide) (*Task, error) {
	t := c.loop.runningTask()
	if t == nil {
		return nil, errNotInTask
	}
	c.noteUser()
	for {
		if err := c.obstacle(side); err != nil {
			return nil, err
		}
		if !side.held {
			side.held = true
			return t, nil
		}
		if err := t.waitIn(&side.waiters, side.deadline); err != nil {
			return nil, err
		}
	}
}

func (side *connSide) release() {
	side.held = false
	side.waiters.wake((*Task).wakeNext)
}

// obstacle returns why a call on one side must give up.
func (c *taskConn) obstacle(side *connSide) error {
	if c.closed {
		return ErrClosed
	}
	if side.deadline != never && side.deadline <= c.loop.clock.now() {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *taskConn) Read(p []byte) (int, error) {
	t, err := c.acquire(&c.reading)
	if err != nil {
		return 0, err
	}
	defer c.finishRead() // also when the task is unwound
	s := c.stream
	if len(p) == 0 {
		return 0, nil
	}
	if c.recalled {
		return 0, errRecalled
	}
	n := s.readKept(p)
	if n > 0 {
		return n, nil
	}
	c.into = p
	s.beginWait(Readable)
	for c.into != nil {
		if err := cmp.Or(c.obstacle(&c.reading), s.inputError()); err != nil {
			return 0, err
		}
		if c.recalled {
			return 0, errRecalled
		}
		s.Resume()
		if err := t.waitIn(&c.reading.waiters, c.reading.deadline); err != nil {
			return 0, err
		}
	}
	return c.filled, nil
}

func (c *taskConn) finishRead() {
	if c.filled > 0 {
		c.stream.owed--
		c.stream.closeIfIdle()
	}
	c.into, c.filled = nil, 0
	c.reading.release()
}

func (c *taskConn) Write(p []byte) (written int, err error) {
	t, err := c.acquire(&c.writing)
	if err != nil {
		return 0, err
	}
	defer c.writing.release()
	s := c.stream
	for {
		if s.aboveHighWater() && s.isWritable() {
			err = t.waitIn(&c.writing.waiters, c.writing.deadline)
			c.burst = 0
		} else if c.burst >= writeBurst && !t.unwinding {
			t.pass()
			c.burst, err = 0, t.cancellation()
		} else {
			n, err := s.Write(p[written:min(len(p), written+s.safeWriteSize())])
			if err != nil {
				return written, cmp.Or(s.closeError(), err)
			}
			c.burst += n
			written += n
			if written == len(p) {
				return written, nil
			}
		}
		err = cmp.Or(err, c.obstacle(&c.writing))
		if err != nil {
			return written, err
		}
	}
}

// later makes a call on the loop, for another goroutine. It can fail only if the
// connection is closed already, and then has nothing to do.
func (c *taskConn) later(call func() error) error {
	c.loop.postUnlessClosing(step(func() { _ = call() }))
	return nil
}

func (c *taskConn) Close() error {
	if c.loop.runsElsewhere() {
		return c.later(c.Close)
	}
	if c.closed {
		return ErrClosed
	}
	c.closed = true
	c.stream.closeWith(nil) // it may have closed by itself, which is no error here
	return nil
}

// CloseWrite is [Stream.CloseWrite].
func (c *taskConn) CloseWrite() error { return c.stream.CloseWrite() }

func (c *taskConn) LocalAddr() net.Addr  { return c.stream.LocalAddr() }
func (c *taskConn) RemoteAddr() net.Addr { return c.stream.RemoteAddr() }

func (c *taskConn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *taskConn) SetReadDeadline(t time.Time) error  { return c.setDeadline(&c.reading, t) }
func (c *taskConn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writing, t) }

func (c *taskConn) setDeadline(side *connSide, t time.Time) error {
	if c.loop.runsElsewhere() {
		return c.later(func() error { return c.setDeadline(side, t) })
	}
	if c.closed {
		return ErrClosed
	}
	side.deadline = never
	if !t.IsZero() {
		side.deadline = instant(0).add(t.Sub(c.loop.clock.start))
	}
	side.waiters.wake((*Task).wakeSoon)
	return nil
}
