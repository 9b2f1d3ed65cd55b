package evhttp

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/evloop/evloop"
)

// A handOver is a handler's request for its stream.
type handOver struct {
	fn       func(*evloop.Stream)
	panicked any // in fn
	done     bool
}

// TakeStream takes the connection away from the server and leaves it on its loop, for a
// handler that switches protocols. It calls fn on that loop, and returns when fn has. W may
// be a wrapper with an Unwrap method, as for [http.ResponseController].
//
// As with Hijack, the server sends only what the handler has written, and the header only
// after WriteHeader. Input that follows the request's header, and was not read from its body,
// goes to the stream's next OnData. Fn should set OnData, OnEnd and OnClose; until then
// input is kept, and its end closes the stream. The server's timeouts and its part in a
// shutdown no longer apply. A panic in fn aborts the stream, and goes on in the handler.
//
// If there is an error, fn was not called. It matches [http.ErrNotSupported] under another
// server and under HTTP/2, and w can then still be used. It is [http.ErrHijacked] the
// second time, and matches [evloop.ErrClosed] if the connection has closed.
func TakeStream(w http.ResponseWriter, fn func(s *evloop.Stream)) error {
	if fn == nil {
		panic("evhttp: TakeStream: nil callback")
	}
	for {
		switch inner := w.(type) {
		case *response:
			return inner.takeStream(fn)
		case interface{ Unwrap() http.ResponseWriter }:
			w = inner.Unwrap()
		default:
			return fmt.Errorf("evhttp: the request has no stream of its own: %w", http.ErrNotSupported)
		}
	}
}

// Hijack leaves what the server had read ahead in the connection, and not in the buffer,
// so nothing is lost by a handler that ignores that.
func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	var c net.Conn
	detached := make(chan error, 1)
	srv := w.ctx.endpoint.srv
	err := w.takeStream(func(s *evloop.Stream) {
		if srv.opts.OnLoop {
			s.SetThrottle(false)
			hijacked := &loopConn{Conn: s.Conn(), srv: srv, stream: s}
			if w.hasLeft {
				hijacked.cancelled = w.ctx.task
			}
			c = hijacked
			detached <- nil
			return
		}
		s.Detach(context.Background(), func(plain net.Conn, err error) {
			c = plain
			detached <- err
		})
	})
	if err == nil {
		err = <-detached
	}
	if err != nil {
		return nil, nil, err
	}
	return c, bufio.NewReadWriter(bufio.NewReader(c), bufio.NewWriter(c)), nil
}

func (w *response) takeStream(fn func(*evloop.Stream)) error {
	if w.taken || w.finished.Load() {
		return w.goneError()
	}
	x := w.session
	if err := w.awaitTurn(); err != nil {
		return fmt.Errorf("%w: %w", evloop.ErrClosed, err)
	}
	if w.status != 0 {
		w.fullDuplex = true // an unread body is the new owner's
		_ = w.flushWriter() // a failure shows below
	}
	h := &handOver{fn: fn}
	if err := x.requestHandOver(w, h); err != nil {
		return fmt.Errorf("%w: %w", evloop.ErrClosed, err)
	}
	w.taken = true
	if h.panicked != nil {
		panic(h.panicked)
	}
	return nil
}

func (x *session) requestHandOver(w *response, h *handOver) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	w.body.revoke()
	if !w.body.isDone() && w.body.chunks != nil {
		x.returnBuffered()
	}
	x.handOver = h
	defer func() { x.handOver = nil }()
	x.notify()
	for !h.done {
		if x.err != nil && x.state != sessionTaken {
			return x.err
		}
		if err := x.wait(); err == errCannotWait { //nolint:errorlint // wait returns it bare
			x.giveStream(h) // a callback is on the loop already
			x.mu.Lock()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// giveStream is the loop's side of a hand-over. It unlocks mu. The session is not reused
// before vacate, since its handler is still running.
func (x *session) giveStream(h *handOver) {
	s := x.conn.stream
	x.write(x.outbox)
	s.SetWriteTimeout(0)
	s.SetThrottle(true)
	s.OnData(func([]byte) int { return 0 })
	s.OnEnd(func([]byte) { _ = s.Close() })
	s.OnClose(func(error) {})
	x.returnInput()
	x.release(sessionTaken)
	x.current, x.buffer, x.inbox, x.outbox = nil, nil, nil, nil
	x.srv.forget(x.conn)
	x.mu.Unlock()
	defer func() {
		if h.panicked = recover(); h.panicked != nil {
			s.Abort()
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		h.done = true
		x.wake()
	}()
	h.fn(s)
}

// vacate lets the session be reused once a handler that took its stream has returned. A new
// one for each upgrade would be most of the garbage that a WebSocket server makes.
func (x *session) vacate() {
	x.writer.Reset(nil)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.flushing || x.lent != nil { // the stream, or another goroutine, still refers to it
		return
	}
	if x.err != nil { // the next connection would inherit it
		return
	}
	x.header.reset()
	x.state, x.readDeadline, x.writeDeadline = sessionVacated, deadline{}, deadline{}
	x.notify()
}

// loopConn is a connection hijacked under OnLoop. A task that uses it is suspended, and
// any other goroutine blocks while a task stands in for it.
type loopConn struct {
	net.Conn
	srv    *Server
	stream *evloop.Stream
	// cancelled is the handler's task if the end of the client's input has cancelled it. That
	// client may still be reading, so this task needs a stand-in too.
	cancelled *evloop.Task
}

// Stream lets a protocol on callbacks reach the stream through a wrapper that has Hijack
// and no Unwrap.
func (c *loopConn) Stream() *evloop.Stream { return c.stream }

func (c *loopConn) Read(p []byte) (n int, err error) {
	if failure := c.inTask(func() { n, err = c.Conn.Read(p) }); failure != nil {
		return 0, failure
	}
	return n, err
}

func (c *loopConn) Write(p []byte) (n int, err error) {
	if failure := c.inTask(func() { n, err = c.Conn.Write(p) }); failure != nil {
		return 0, failure
	}
	return n, err
}

func (c *loopConn) CloseWrite() (err error) {
	if failure := c.inTask(func() { err = c.Conn.(interface{ CloseWrite() error }).CloseWrite() }); failure != nil {
		return failure
	}
	return err
}

func (c *loopConn) inTask(fn func()) error {
	t, onLoop := c.srv.loop.Caller()
	if onLoop && (t == nil || t != c.cancelled) {
		fn()
		return nil
	}
	standIn := func(*evloop.Task) error {
		fn()
		return nil
	}
	if onLoop {
		return t.Await(func(_ context.Context, done func(error)) { c.srv.loop.Async(context.Background(), standIn, done) })
	}
	done := make(chan error, 1)
	c.srv.startTask(standIn, func(err error) { done <- err })
	return <-done
}

// startTask is [evloop.Loop.Async] for a goroutine other than the loop's, which it blocks
// while the loop's queue is full.
func (srv *Server) startTask(fn func(*evloop.Task) error, done func(error)) {
	start := func() { srv.loop.Async(context.Background(), fn, done) }
	err := srv.loop.Post(start)
	for err == evloop.ErrQueueFull { //nolint:errorlint // Post returns it bare
		time.Sleep(time.Millisecond)
		err = srv.loop.Post(start)
	}
	if err != nil {
		done(err)
	}
}
