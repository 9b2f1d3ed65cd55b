package evhttp

import (
	"net/http"
	"runtime/debug"

	"github.com/evloop/evloop"
)

// maxLateRequests is how many pipelined requests a connection gets during a shutdown.
const maxLateRequests = 4096

// serve answers, on a worker, the requests that have arrived.
func (x *session) serve() {
	for x.serveNext(nil) {
	}
}

// serveAsTask answers one request, since a task's context ends with it.
func (x *session) serveAsTask(t *evloop.Task) error {
	if more := x.serveNext(t); more {
		x.startTask()
	}
	return nil
}

// serveNext answers the request at the start of input, and reports whether another is there.
// If not, the session is the loop's again.
func (x *session) serveNext(t *evloop.Task) (more bool) {
	r, head, refused := x.parse()
	if refused != nil {
		x.mu.Lock()
		_ = x.output(nil, refused.bytes(), "") // the connection closes either way
		x.mu.Unlock()
		return x.advance(false)
	}
	w := x.newResponse(r, head, t)
	returned, keepAlive := false, false
	defer func() { // also after runtime.Goexit
		if !returned {
			x.srv.logPanic(recover(), x.remote)
			w.abandon()
		}
		if w.taken {
			x.vacate()
		} else {
			more = x.advance(keepAlive)
		}
	}()
	if w.expectsUnknown {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusExpectationFailed)
	} else {
		x.srv.handlerFor(r).ServeHTTP(w, r)
	}
	keepAlive = w.finish()
	returned = true
	return false
}

// parse takes a request's line and header from input. Head is valid until the body is read.
func (x *session) parse() (r *http.Request, head []byte, refused *refusal) {
	if x.headSize == 0 {
		x.headSize = len(x.input)
	}
	head, x.input = x.input[:x.headSize], x.input[x.headSize:]
	x.source.head, x.source.inHead = head[:min(len(head), x.srv.maxHead())], true
	x.source.gate = nil
	x.reader.Reset(&x.source)
	r, err := http.ReadRequest(x.reader)
	reachedLimit := len(head) > x.srv.maxHead() && len(x.source.head) == 0
	x.source.head, x.source.inHead = nil, false
	if reachedLimit {
		return nil, nil, headTooLarge
	}
	if err != nil {
		return nil, nil, refusalFor(err)
	}
	x.conn.last = otherRequest
	if r.Method == http.MethodPost {
		x.conn.last = postRequest
	}
	return r, head, check(r, head)
}

// advance sends the reply, and finds the next request or gives the session back.
func (x *session) advance(keepAlive bool) (more bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.current, x.readDeadline, x.writeDeadline = nil, deadline{}, deadline{}
	x.notify() // the next handler may take long
	if !keepAlive || x.err != nil {
		x.state = sessionClosing
		return false
	}
	more = x.findRequest()
	if !more && len(x.inbox) > 0 {
		x.pull()
		more = x.findRequest()
	}
	if !more {
		x.state = sessionWaiting
	}
	return more
}

func (x *session) findRequest() bool {
	input, _ := x.conn.last.skipGap(x.input)
	x.headSize, _ = findHead(input, 0)
	if x.headSize > 0 {
		x.input = input
	}
	return x.headSize > 0
}

// mustDrain reports whether a shutdown makes the reply to w the last. It does not while
// further requests have arrived, since those would be lost.
func (x *session) mustDrain(w *response) bool {
	if !x.srv.draining.Load() {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	late := x.srv.countLate(x.conn)
	if late > maxLateRequests || !w.body.isDone() {
		return true
	}
	_, followed := x.conn.last.skipGap(x.input)
	return !followed && len(x.inbox) == 0
}

// logPanic must be called while the panicking stack is still there. V is nil for runtime.Goexit.
func (srv *Server) logPanic(v any, remote string) {
	if v != nil && v != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
		srv.loop.Logger().Error("evhttp: panic in a handler", "remote", remote, "panic", v, "stack", string(debug.Stack()))
	}
}
