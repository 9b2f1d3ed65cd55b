package evhttp

import (
	"bufio"
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop"
)

const (
	// highWater is how much waits at each stage between a handler and the kernel, in either
	// direction, before the stage in front of it has to wait.
	highWater = 64 << 10
	// writeSize is how much of a large write the stream gets at once, and so may have to copy.
	writeSize = 256 << 10
	// maxSpareBuffer is the largest buffer that a session keeps for its next connection.
	maxSpareBuffer = 16 << 10
)

type sessionState uint8

const (
	sessionSpare   sessionState = iota
	sessionRunning              // a worker or a task is serving requests
	sessionWaiting              // it has run out of them
	sessionClosing              // it has served the last
	sessionTaken                // the handler has the stream
	sessionVacated              // and has returned
)

// A session is a connection's state for as long as it has requests to serve. It has two
// sides: the loop, whose methods are in this file, and the handler with the code that calls
// it. Each leaves bytes and wishes for the other under mu, so handlers never touch the
// stream, and the loop never waits for a handler.
type session struct {
	srv       *Server
	conn      *conn
	remote    string    // conn's address
	attendant attendant // conn's, for as long as the session has it

	// The handler's side has these while the session is running.
	input    []byte // received and not yet parsed; the end of buffer
	buffer   []byte
	headSize int // of the request at the start of input, or 0 if that is bad
	source   source
	reader   *bufio.Reader // of source
	writer   *bufio.Writer // of a sink
	header   header
	task     func(*evloop.Task) error // serveAsTask, bound once

	// These are the loop's alone.
	flushed  func(error)   // onFlushed, bound once
	alarm    *evloop.Timer // for the handler's deadlines
	finished chan struct{} // see keepLoopAlive

	stalled atomic.Int32 // writes that are waiting for the client

	monitor
	state         sessionState
	current       *response
	inbox         []byte
	outbox        []byte
	lent          []byte // a large write that follows outbox, in the handler's own memory
	handOver      *handOver
	readDeadline  deadline
	writeDeadline deadline
	err           error // why nothing more can be sent or received
	ended         bool  // the client has finished sending
	paused        bool  // inbox is full
	flushing      bool  // the stream's backlog is full
	notified      bool  // service is due
}

// A deadline is a time on the handler's clock. The loop's alarm may be the first to see it pass.
type deadline struct {
	at     time.Time
	passed bool
}

func newSession(srv *Server) *session {
	x := &session{srv: srv}
	x.changed.L = &x.mu
	x.source.session = x
	x.reader = bufio.NewReader(&x.source)
	x.writer = bufio.NewWriterSize(nil, sniffSize)
	x.task, x.flushed = x.serveAsTask, x.onFlushed
	return x
}

func (x *session) start(c *conn, input []byte, headSize int, ended bool) {
	x.mu.Lock()
	x.conn, x.remote = c, x.srv.names.of(c)
	x.attendant = attendant{c.endpoint, x}
	c.attendant = &x.attendant
	x.buffer = append(x.buffer[:0], input...)
	x.input, x.headSize = x.buffer, headSize
	x.state, x.ended = sessionRunning, ended
	x.mu.Unlock()
	if ended {
		x.keepLoopAlive()
	}
	if x.srv.opts.OnLoop {
		x.startTask()
	} else {
		x.srv.workers.add(x)
	}
}

func (x *session) startTask() { x.srv.loop.Async(context.Background(), x.task, nil) }

func (x *session) receive(p []byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.inbox = append(x.inbox, p...)
	if len(x.inbox) >= highWater {
		x.paused = true
		x.conn.stream.Pause()
		x.keepLoopAlive()
	}
	x.wake()
}

func (x *session) endInput() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ended = true
	x.keepLoopAlive()
	x.checkClient()
	x.wake()
}

func (x *session) streamClosed(err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.err = cmp.Or(x.err, err, evloop.ErrClosed)
	x.keepLoopAlive()
	x.checkClient()
	x.wake()
	x.notify()
}

// keepLoopAlive makes the loop, and a shutdown, wait for a handler on a goroutine when the
// stream no longer does. A task needs no such help.
func (x *session) keepLoopAlive() {
	if x.finished != nil || x.srv.opts.OnLoop || x.state != sessionRunning {
		return
	}
	finished := make(chan struct{})
	x.finished = finished
	evloop.Go(context.Background(), x.srv.loop, func(ctx context.Context) (none struct{}, _ error) {
		select {
		case <-finished:
		case <-ctx.Done():
		}
		return none, nil
	}, func(struct{}, error) {})
}

// checkClient ends the request's context if the client has left. As under net/http, the end
// of its input counts only once the body before it has been read. It needs mu.
func (x *session) checkClient() {
	if w := x.current; w != nil && (x.err != nil || x.ended && w.body.isDone()) {
		w.clientLeft()
	}
}

// service does what the handler's side has asked for.
func (x *session) service(now time.Duration) {
	x.mu.Lock()
	x.notified = false
	if x.state == sessionVacated {
		x.state, x.conn = sessionSpare, nil
		x.srv.keepSession(x)
	}
	if x.state == sessionSpare || x.state == sessionTaken {
		x.mu.Unlock()
		return
	}
	if h := x.handOver; h != nil && x.err == nil {
		x.giveStream(h) // it unlocks
		return
	}
	x.send()
	if x.state == sessionRunning {
		x.attend()
		x.mu.Unlock()
		return
	}
	if x.flushing { // the next request waits until the client reads
		x.mu.Unlock()
		return
	}
	x.finish(now) // it unlocks
}

// send moves output to the stream, as far as the client keeps up.
func (x *session) send() {
	s := x.conn.stream
	if x.flushing {
		if x.err != nil {
			s.Abort()
		}
		return
	}
	x.write(x.outbox)
	x.outbox = x.outbox[:0]
	for len(x.lent) > 0 && s.Buffered() < highWater && x.err == nil {
		n := min(len(x.lent), writeSize)
		x.write(x.lent[:n])
		x.lent = x.lent[n:]
	}
	if s.Buffered() >= highWater {
		x.flushing = true
		s.SetWriteTimeout(x.srv.stallTimeout())
		s.Flush(x.flushed)
	}
}

func (x *session) write(p []byte) {
	if _, err := x.conn.stream.Write(p); err != nil && x.err == nil {
		x.err = err
	}
}

func (x *session) onFlushed(err error) {
	x.mu.Lock()
	x.flushing, x.err = false, cmp.Or(x.err, err)
	if x.state != sessionTaken {
		x.notify()
	}
	x.mu.Unlock()
}

// attend looks after a session that is running.
func (x *session) attend() {
	if len(x.inbox) < highWater {
		x.resume()
	}
	if x.err != nil {
		x.conn.close()
	}
	x.setAlarm()
	x.checkClient()
	x.wake()
}

func (x *session) resume() {
	if x.paused {
		x.paused = false
		x.conn.stream.Resume()
	}
}

// setAlarm marks the deadlines that have passed, and sets a timer for the next.
func (x *session) setAlarm() {
	next := time.Duration(0)
	for _, d := range [...]*deadline{&x.readDeadline, &x.writeDeadline} {
		if d.at.IsZero() || d.passed {
			continue
		}
		left := d.at.Sub(x.srv.loop.Now())
		d.passed = left <= 0
		if left > 0 && (next == 0 || left < next) {
			next = left
		}
	}
	if next == 0 {
		return
	}
	if x.alarm == nil {
		x.alarm = newIdleTimer(x.srv.loop, func() {
			x.mu.Lock()
			defer x.mu.Unlock()
			x.notify()
		})
	}
	x.alarm.Reset(next)
}

// finish returns the connection to the server, or closes it, and unlocks mu.
func (x *session) finish(now time.Duration) {
	c, srv := x.conn, x.srv
	if x.state == sessionClosing || x.err != nil {
		c.close()
	} else {
		srv.idle.push(c, now)
		x.returnInput()
	}
	x.release(sessionSpare)
	x.conn = nil
	x.buffer, x.inbox, x.outbox = spareOf(x.buffer), spareOf(x.inbox), spareOf(x.outbox)
	reusable := x.err == nil // otherwise a write that outlived its handler may still be on its way out
	x.wake()
	x.mu.Unlock()
	if reusable {
		srv.keepSession(x)
	}
	srv.trimSoon()
}

// returnInput gives the stream back what no request has used.
func (x *session) returnInput() {
	if s := x.conn.stream; len(x.input)+len(x.inbox) > 0 || x.ended {
		_ = s.Unread(append(x.input, x.inbox...)) // a stream that is closing has no use for it
	}
	x.resume()
}

// release parts the session from its connection.
func (x *session) release(state sessionState) {
	x.conn.attendant = &x.attendant.between
	x.state, x.input, x.paused = state, nil, false
	if x.alarm != nil {
		x.alarm.Stop()
	}
	if x.finished != nil {
		close(x.finished)
		x.finished = nil
	}
}

func spareOf(buffer []byte) []byte {
	if cap(buffer) > maxSpareBuffer {
		return nil
	}
	return buffer[:0]
}
