package evhttp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop"
)

// sniffSize is how much of a reply is held back, as in net/http, to learn its type and length.
const sniffSize = 2048

var errFinished = errors.New("evhttp: the handler has returned")

type copyBuffer [32 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// response is the http.ResponseWriter for one request. Unlike the session it is never
// reused, so a handler that keeps it cannot reach another client.
type response struct {
	ctx     requestContext
	session *session
	request *http.Request
	body    *body
	fields  http.Header
	left    chan bool // for CloseNotify; the session's mutex guards it and hasLeft

	length  int64 // as declared, or -1
	written int64
	status  int // 0 until WriteHeader

	finished       atomic.Bool
	hasLeft        bool
	expectsUnknown bool
	keepAlive10    bool // an HTTP/1.0 client asked for it
	wantsClose     bool
	fullDuplex     bool
	committed      bool // the header has been encoded
	chunked        bool
	closeAfter     bool
	taken          bool
}

func (x *session) newResponse(r *http.Request, head []byte, t *evloop.Task) *response {
	w := &response{session: x, request: r, length: -1}
	w.ctx.endpoint, w.ctx.task = x.attendant.endpoint, t
	*r = *r.WithContext(&w.ctx) // in place, since the parser of chunks stores trailers in r
	r.RemoteAddr, r.TLS = x.remote, w.ctx.endpoint.tls

	options, expect := first(r.Header, "Connection"), first(r.Header, "Expect")
	w.keepAlive10 = !r.ProtoAtLeast(1, 1) && hasToken(options, "keep-alive")
	w.wantsClose = r.Close || hasToken(options, "close")
	w.closeAfter = r.ProtoMajor != 1 && r.ContentLength < 0
	if hasTwoLengths(r, head) {
		w.closeAfter, w.keepAlive10 = true, false
	}
	w.expectsUnknown = expect != "" && !hasToken(expect, "100-continue")
	if r.Body != http.NoBody {
		expects := expect != "" && r.ProtoAtLeast(1, 1)
		w.body = &body{session: x, left: r.ContentLength, expects: expects, mayInvite: expects, closing: r.Close}
		if r.ContentLength < 0 {
			w.body.chunks = r.Body
		}
		if r.ContentLength < 0 && r.TransferEncoding != nil && t != nil {
			x.source.gate = new(chunkGate)
		}
		r.Body = w.body
	}
	x.writer.Reset((*sink)(w))

	x.mu.Lock()
	defer x.mu.Unlock()
	x.current = w
	x.checkClient()
	return w
}

func (w *response) Header() http.Header {
	if w.fields == nil {
		w.fields = make(http.Header)
	}
	return w.fields
}

func (w *response) WriteHeader(code int) {
	switch {
	case w.taken || w.finished.Load():
		w.warn("evhttp: WriteHeader on a connection that the handler no longer has")
	case w.status != 0:
		w.warn("evhttp: superfluous WriteHeader call")
	case code/100 == 1 && code != http.StatusSwitchingProtocols:
		w.inform(code)
	default:
		checkStatus(code)
		w.setStatus(code)
	}
}

func (w *response) Write(p []byte) (int, error) {
	if err := w.admit(len(p)); err != nil {
		return 0, err
	}
	return w.session.writer.Write(p)
}

func (w *response) WriteString(s string) (int, error) {
	if err := w.admit(len(s)); err != nil {
		return 0, err
	}
	return w.session.writer.WriteString(s)
}

// ReadFrom sends the header as soon as it can tell the type, as net/http does on TCP.
func (w *response) ReadFrom(src io.Reader) (int64, error) {
	const enoughToSniff = 512
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	dst := struct{ io.Writer }{w}
	var n int64
	if _, tcp := w.ctx.endpoint.local.(*net.TCPAddr); tcp && w.ctx.endpoint.tls == nil {
		var err error
		if !w.committed {
			n, err = io.CopyBuffer(dst, io.LimitReader(src, enoughToSniff), buffer[:])
		}
		if err != nil || !w.committed && n < enoughToSniff {
			return n, err
		}
		w.Flush()
		dst.Writer = (*copyTarget)(w)
	}
	rest, err := io.CopyBuffer(dst, src, buffer[:])
	return n + rest, err
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	if err := w.admit(0); err != nil {
		return err
	}
	err := w.flushWriter()
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	w.session.notify()
	if err == nil {
		err = w.session.writeError()
	}
	return err
}

func (w *response) SetReadDeadline(at time.Time) error {
	return w.setDeadline(&w.session.readDeadline, at)
}

func (w *response) SetWriteDeadline(at time.Time) error {
	return w.setDeadline(&w.session.writeDeadline, at)
}

func (w *response) EnableFullDuplex() error {
	w.fullDuplex = true
	return nil
}

// CloseNotify is for the frameworks that still assert http.CloseNotifier.
func (w *response) CloseNotify() <-chan bool {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	if w.left == nil {
		w.left = make(chan bool, 1)
		if w.hasLeft {
			w.left <- true
		}
	}
	return w.left
}

// clientLeft needs the session's mutex.
func (w *response) clientLeft() {
	if w.hasLeft {
		return
	}
	w.hasLeft = true
	w.ctx.end()
	if w.left != nil {
		w.left <- true
	}
}

func (w *response) setDeadline(d *deadline, at time.Time) error {
	x := w.session
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.current != w {
		return w.goneError()
	}
	*d = deadline{at: at}
	x.notify()
	return nil
}

// goneError returns why w no longer has its connection.
func (w *response) goneError() error {
	if w.taken {
		return http.ErrHijacked
	}
	return errFinished
}

// warn logs a handler's mistake, with the place of the call.
func (w *response) warn(message string, args ...any) {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	frame, more := frames.Next()
	for more && (strings.HasPrefix(frame.Function, "net/http.") || strings.Contains(frame.Function, "/evhttp.(*")) {
		frame, more = frames.Next()
	}
	w.ctx.endpoint.srv.loop.Logger().Warn(message, append(args, "caller", frame.File+":"+strconv.Itoa(frame.Line))...)
}

// inform sends an interim reply.
func (w *response) inform(code int) {
	if code == http.StatusContinue {
		w.body.withholdInvitation()
	}
	reply := bytes.NewBuffer(appendStatusLine(nil, w.request, code))
	_ = w.fields.WriteSubset(reply, map[string]bool{"Content-Length": true, "Transfer-Encoding": true}) // a Buffer takes all
	x := w.session
	x.mu.Lock()
	defer x.mu.Unlock()
	_ = x.output(nil, reply.Bytes(), "\r\n") // the next Write reports it
	x.notify()
}

func (w *response) setStatus(code int) {
	w.body.withholdInvitation()
	w.status = code
	h := &w.session.header
	h.capture(w.fields)
	if declared := h.first[contentLength]; declared != "" {
		if n, err := strconv.ParseInt(declared, 10, 64); err == nil && n >= 0 {
			w.length = n
		} else {
			w.warn("evhttp: invalid Content-Length", "value", declared)
			delete(w.fields, "Content-Length")
		}
	}
}

// admit accounts for n more bytes of the body, or returns why they cannot be sent.
func (w *response) admit(n int) error {
	if w.taken || w.finished.Load() {
		return w.goneError()
	}
	if err := w.awaitTurn(); err != nil {
		return err
	}
	if w.status == 0 {
		w.setStatus(http.StatusOK)
	}
	if n == 0 {
		return nil
	}
	if !allowsBody(w.status) {
		return http.ErrBodyNotAllowed
	}
	w.written += int64(n)
	if w.length >= 0 && w.written > w.length {
		return http.ErrContentLength
	}
	return nil
}

// awaitTurn waits for a task that is suspended in the middle of a write, which another
// would corrupt. Tasks have no locks with which to see to that themselves.
func (w *response) awaitTurn() error {
	x := w.session
	if x.stalled.Load() == 0 {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for x.current == w && !w.finished.Load() {
		if x.stalled.Load() == 0 || x.err != nil {
			return x.err
		}
		if err := x.wait(); err != nil {
			return err
		}
	}
	return w.goneError()
}

// flushWriter passes on the header, and what has been held back of the body.
func (w *response) flushWriter() error {
	err := w.session.writer.Flush()
	if !w.committed {
		_, err = (*sink)(w).Write(nil)
	}
	return err
}

// A copyTarget is a response for ReadFrom, which under net/http goes on past a declared length.
// So a file that has grown still gives the client a whole reply, which is the connection's last.
type copyTarget response

func (c *copyTarget) Write(p []byte) (int, error) {
	w := (*response)(c)
	err := w.admit(len(p))
	mayOverrun := !w.chunked && w.request.Method != http.MethodHead
	if err != nil && (!mayOverrun || !errors.Is(err, http.ErrContentLength)) {
		return 0, err
	}
	return w.session.writer.Write(p)
}

// A sink is a response behind its buffer, where the header is encoded and the body framed.
type sink response

func (s *sink) Write(p []byte) (int, error) {
	w, x := (*response)(s), s.session
	prefix, payload, suffix := x.header.encoded[:0], p, ""
	if !w.committed {
		prefix = w.commit(prefix, p)
	}
	if w.request.Method == http.MethodHead {
		payload = nil
	} else if w.chunked && len(p) > 0 {
		prefix = append(strconv.AppendInt(prefix, int64(len(p)), 16), "\r\n"...)
		suffix = "\r\n"
	}
	x.header.encoded = spareOf(prefix)
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := x.output(prefix, payload, suffix); err != nil {
		return 0, err
	}
	// No client holds back a body that is dropped, so an endless one would never let the loop run.
	if len(payload) < len(p) && w.written > highWater && w.ctx.task != nil {
		x.notify()
		if err := x.awaitOutput(func() bool { return !x.notified }); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// finish completes the reply after the handler, and reports whether another may follow.
func (w *response) finish() (keepAlive bool) {
	w.end()
	if w.taken {
		return false
	}
	x := w.session
	if x.stalled.Load() > 0 { // the handler has left another goroutine or task in Write
		w.abandon()
		return false
	}
	if w.status == 0 {
		w.setStatus(http.StatusOK)
	}
	err := w.flushWriter()
	x.writer.Reset(nil)
	short := w.length >= 0 && w.written != w.length && allowsBody(w.status) && w.request.Method != http.MethodHead
	keepAlive = err == nil && !w.closeAfter && !short

	x.mu.Lock()
	defer x.mu.Unlock()
	if w.chunked {
		_ = x.output(nil, x.header.lastChunk(w.fields), "") // advance sees the failure
	}
	x.header.reset()
	if !x.writeDeadline.at.IsZero() { // it holds for the whole reply
		x.notify()
		_ = x.awaitOutput(func() bool { return len(x.outbox) == 0 && !x.flushing })
	}
	if b := w.body; b != nil {
		b.interrupt()
		if keepAlive {
			_ = b.close() // it is not done then
		}
		b.revoke()
	}
	return keepAlive && w.body.isDone()
}

// abandon is finish for a reply that cannot be completed. What was held back is dropped.
func (w *response) abandon() {
	w.end()
	x := w.session
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stalled.Load() > 0 {
		_ = x.fail(errFinished)
	} else {
		x.header.reset()
	}
	w.body.revoke()
}

// end releases what lasts only as long as the handler.
func (w *response) end() {
	w.ctx.end()
	w.finished.Store(true)
	if form := w.request.MultipartForm; form != nil {
		_ = form.RemoveAll() // nobody is left to tell
	}
}

func allowsBody(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

func checkStatus(code int) {
	if code < 100 || code > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", code))
	}
}
