package evhttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/evloop/evloop"
)

// A relay is the http.ResponseWriter of a task that answers an HTTP/2 request. The calls of
// net/http's own writer may block, so it queues them for the goroutine that net/http gave
// the request.
type relay struct {
	srv    *Server
	writer http.ResponseWriter
	fields http.Header // the task's; the writer gets copies
	status int
	room   int64 // left of a declared length

	monitor
	calls    []func()
	unsent   int   // bytes in calls
	err      error // of the first call that failed
	writing  bool  // a Write or a flush has its turn
	waking   bool  // the loop has been asked to wake the tasks
	finished bool
}

// serveOnLoop runs the handler as a task, and does its writing meanwhile.
func (srv *Server) serveOnLoop(w http.ResponseWriter, r *http.Request) {
	rl := &relay{srv: srv, writer: w, fields: make(http.Header)}
	rl.changed.L = &rl.mu
	returned := false
	var inner *http.Request
	srv.startTask(func(t *evloop.Task) error {
		defer func() { srv.logPanic(recover(), r.RemoteAddr) }()
		defer context.AfterFunc(r.Context(), func() { srv.post(t.Cancel) })()
		ctx := context.WithValue(t.Context(), taskKey{}, t)
		for _, key := range []any{http.ServerContextKey, http.LocalAddrContextKey} {
			ctx = context.WithValue(ctx, key, r.Context().Value(key))
		}
		inner = r.WithContext(ctx)
		inner.Body = &relayBody{source: r.Body, relay: rl}
		srv.handler.ServeHTTP(rl, inner)
		rl.publishFields() // for the trailers, or a reply with no body
		returned = true
		return nil
	}, func(error) { rl.finish() })
	rl.run()
	if inner != nil {
		r.MultipartForm = inner.MultipartForm // net/http removes its files
	}
	if !returned || rl.failure() != nil {
		panic(http.ErrAbortHandler)
	}
}

func (rl *relay) Header() http.Header { return rl.fields }

func (rl *relay) WriteHeader(code int) {
	checkStatus(code)
	if rl.status == 0 && code >= 200 {
		rl.status, rl.room = code, math.MaxInt64
		if n, err := strconv.ParseInt(first(rl.fields, "Content-Length"), 10, 64); err == nil && n >= 0 {
			rl.room = n
		}
	}
	rl.publishFields()
	_ = rl.queue(0, func() { rl.writer.WriteHeader(code) }) // the next Write reports it
}

func (rl *relay) Write(p []byte) (int, error) {
	if rl.status == 0 {
		rl.WriteHeader(http.StatusOK)
	}
	if !allowsBody(rl.status) {
		return 0, http.ErrBodyNotAllowed
	}
	if err := rl.takeTurn(); err != nil {
		return 0, err
	}
	defer rl.endTurn()
	if int64(len(p)) > rl.room { // the writer would say so too late, and at the cost of the reply
		return 0, http.ErrContentLength
	}
	rl.room -= int64(len(p))
	for written := 0; written < len(p); {
		piece := bytes.Clone(p[written:min(written+highWater, len(p))])
		err := rl.send(len(piece), func() error {
			_, err := rl.writer.Write(piece)
			return err
		})
		if err != nil {
			return written, err
		}
		written += len(piece)
	}
	return len(p), nil
}

func (rl *relay) WriteString(s string) (int, error) { return rl.Write([]byte(s)) }

func (rl *relay) Flush() { _ = rl.FlushError() }

func (rl *relay) FlushError() error {
	if rl.status == 0 {
		rl.WriteHeader(http.StatusOK)
	}
	if err := rl.takeTurn(); err != nil {
		return err
	}
	defer rl.endTurn()
	return rl.send(1, http.NewResponseController(rl.writer).Flush)
}

func (rl *relay) SetReadDeadline(at time.Time) error {
	return rl.setDeadline(http.NewResponseController(rl.writer).SetReadDeadline, at)
}

func (rl *relay) SetWriteDeadline(at time.Time) error {
	return rl.setDeadline(http.NewResponseController(rl.writer).SetWriteDeadline, at)
}

func (rl *relay) EnableFullDuplex() error { return nil }

// CloseNotify is for the frameworks that still assert http.CloseNotifier.
func (rl *relay) CloseNotify() <-chan bool {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.finished {
		return nil
	}
	return rl.writer.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// setDeadline goes past the queue, since it may be meant for a write that is stuck there.
func (rl *relay) setDeadline(set func(time.Time) error, at time.Time) error {
	if !at.IsZero() {
		at = time.Now().Add(at.Sub(rl.srv.now()))
	}
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.finished {
		return errFinished
	}
	return set(at)
}

func (rl *relay) publishFields() {
	fields := rl.fields.Clone()
	_ = rl.queue(0, func() { // a reply that has ended needs no fields
		clear(rl.writer.Header())
		maps.Copy(rl.writer.Header(), fields)
	})
}

// takeTurn waits for a write that is suspended between two of its pieces.
func (rl *relay) takeTurn() error {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if err := rl.waitWhile(func() bool { return rl.writing }); err != nil {
		return err
	}
	rl.writing = true
	return nil
}

func (rl *relay) endTurn() {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	rl.writing = false
	rl.announce()
}

// send queues a call that writes size bytes, and waits if the client is behind.
func (rl *relay) send(size int, call func() error) error {
	if err := rl.queue(size, func() { rl.fail(call()) }); err != nil {
		return err
	}
	rl.mu.Lock()
	defer rl.mu.Unlock()
	err := rl.waitWhile(func() bool { return rl.unsent >= highWater })
	switch {
	case err == nil:
	case !errors.Is(err, errCannotWait):
		rl.abort(err)
	case rl.unsent > maxUnsent:
		rl.abort(evloop.ErrBufferFull)
	}
	return rl.err
}

// waitWhile needs mu.
func (rl *relay) waitWhile(busy func() bool) error {
	for busy() {
		if err := rl.await(rl.srv.loop, func(error) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

// announce is wake for any goroutine. It needs mu.
func (rl *relay) announce() {
	rl.changed.Broadcast()
	if len(rl.waiters) == 0 || rl.waking {
		return
	}
	rl.waking = true
	rl.srv.post(func() {
		rl.mu.Lock()
		defer rl.mu.Unlock()
		rl.waking = false
		rl.wake()
	})
}

// abort ends a reply that has a gap, and with it a call that is waiting for the client. It needs mu.
func (rl *relay) abort(cause error) {
	if rl.err == nil && !rl.finished {
		rl.err = cause
		_ = http.NewResponseController(rl.writer).SetWriteDeadline(time.Unix(1, 0)) // HTTP/2 supports it
	}
}

func (rl *relay) queue(size int, call func()) error {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.finished || rl.err != nil {
		return cmp.Or(rl.err, errFinished)
	}
	rl.unsent += size
	rl.calls = append(rl.calls, func() {
		call()
		rl.mu.Lock()
		defer rl.mu.Unlock()
		rl.unsent -= size
		rl.announce()
	})
	rl.changed.Broadcast()
	return nil
}

func (rl *relay) fail(err error) {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.err == nil {
		rl.err = err
	}
}

func (rl *relay) failure() error {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	return rl.err
}

func (rl *relay) finish() {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.writing { // the handler has left another goroutine or task in Write
		rl.abort(errFinished)
	}
	rl.finished = true
	rl.changed.Broadcast()
}

// run makes the queued calls until the task has ended.
func (rl *relay) run() {
	for finished := false; !finished; {
		rl.mu.Lock()
		for len(rl.calls) == 0 && !rl.finished {
			rl.changed.Wait()
		}
		calls := rl.calls
		rl.calls, finished = nil, rl.finished
		rl.mu.Unlock()
		for _, call := range calls {
			call()
		}
	}
}

// A relayBody is an HTTP/2 request's body, for a task. A Read of the source cannot be
// interrupted, so a goroutine makes it, and the result is kept for whoever asks next.
type relayBody struct {
	source io.ReadCloser
	relay  *relay // whose mutex guards the rest

	buffer  []byte
	unread  []byte // in buffer
	err     error  // follows unread
	reading bool
}

func (b *relayBody) Read(p []byte) (n int, err error) {
	rl := b.relay
	rl.mu.Lock()
	defer rl.mu.Unlock()
	for len(p) > 0 && len(b.unread) == 0 && b.err == nil {
		if !b.reading {
			b.reading = true
			go b.fill(min(max(len(p), sendSize), highWater))
		}
		if err := rl.waitWhile(func() bool { return b.reading }); err != nil {
			return 0, err
		}
	}
	n = copy(p, b.unread)
	b.unread = b.unread[n:]
	if len(b.unread) == 0 {
		err, b.err = b.err, nil
	}
	return n, err
}

func (b *relayBody) Close() error {
	b.relay.mu.Lock()
	b.unread = nil
	b.relay.mu.Unlock()
	return b.source.Close()
}

// fill returns at the latest when net/http ends the request.
func (b *relayBody) fill(size int) {
	if size > len(b.buffer) {
		b.buffer = make([]byte, size)
	}
	n, err := b.source.Read(b.buffer)
	b.relay.mu.Lock()
	defer b.relay.mu.Unlock()
	b.unread, b.err, b.reading = b.buffer[:n], err, false
	b.relay.announce()
}
