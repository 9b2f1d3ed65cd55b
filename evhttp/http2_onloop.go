package evhttp

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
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

	mu       sync.Mutex
	changed  sync.Cond
	calls    []func()
	unsent   int   // bytes in calls
	err      error // of the first call that failed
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
		inner.Body = &relayBody{ReadCloser: r.Body, loop: srv.loop}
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
		rl.status = code
	}
	rl.publishFields()
	_, _ = rl.queue(0, func() { rl.writer.WriteHeader(code) }) // the next Write reports it
}

func (rl *relay) Write(p []byte) (int, error) {
	if rl.status == 0 {
		rl.WriteHeader(http.StatusOK)
	}
	if !allowsBody(rl.status) {
		return 0, http.ErrBodyNotAllowed
	}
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

func (rl *relay) Flush() { _ = rl.FlushError() }

func (rl *relay) FlushError() error {
	if rl.status == 0 {
		rl.WriteHeader(http.StatusOK)
	}
	return rl.send(1, http.NewResponseController(rl.writer).Flush)
}

func (rl *relay) SetReadDeadline(at time.Time) error {
	return rl.setDeadline(http.NewResponseController(rl.writer).SetReadDeadline, at)
}

func (rl *relay) SetWriteDeadline(at time.Time) error {
	return rl.setDeadline(http.NewResponseController(rl.writer).SetWriteDeadline, at)
}

func (rl *relay) EnableFullDuplex() error { return nil }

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
	_, _ = rl.queue(0, func() { // a reply that has ended needs no fields
		clear(rl.writer.Header())
		maps.Copy(rl.writer.Header(), fields)
	})
}

// send queues a call that writes size bytes, and waits if the client is behind.
func (rl *relay) send(size int, call func() error) error {
	unsent, err := rl.queue(size, func() { rl.fail(call()) })
	if unsent < highWater {
		return err
	}
	t, onLoop := rl.srv.loop.Caller()
	if onLoop && t == nil {
		if unsent > maxUnsent {
			rl.fail(evloop.ErrBufferFull)
		}
		return rl.failure()
	}
	rl.fail(offLoop(rl.srv.loop, func() {
		rl.mu.Lock()
		defer rl.mu.Unlock()
		for rl.unsent >= highWater {
			rl.changed.Wait()
		}
	}))
	return rl.failure()
}

func (rl *relay) queue(size int, call func()) (unsent int, err error) {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if rl.finished || rl.err != nil {
		return 0, cmp.Or(rl.err, errFinished)
	}
	rl.unsent += size
	rl.calls = append(rl.calls, func() {
		call()
		rl.mu.Lock()
		defer rl.mu.Unlock()
		rl.unsent -= size
		rl.changed.Broadcast()
	})
	rl.changed.Broadcast()
	return rl.unsent, nil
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

// A relayBody is an HTTP/2 request's body, for a task.
type relayBody struct {
	io.ReadCloser
	loop *evloop.Loop
}

func (b *relayBody) Read(p []byte) (n int, err error) {
	if t, onLoop := b.loop.Caller(); onLoop && t == nil {
		return 0, errCannotWait
	}
	if failure := offLoop(b.loop, func() { n, err = b.ReadCloser.Read(p) }); failure != nil {
		return 0, failure
	}
	return n, err
}

// offLoop calls fn, which may block, and suspends the calling task meanwhile if there is one.
func offLoop(l *evloop.Loop, fn func()) error {
	t, _ := l.Caller()
	if t == nil {
		fn()
		return nil
	}
	_, err := evloop.Await(t, func(_ context.Context, done func(struct{}, error)) {
		evloop.Go(context.Background(), l, func(context.Context) (none struct{}, _ error) {
			fn()
			return none, nil
		}, done)
	})
	return err
}
