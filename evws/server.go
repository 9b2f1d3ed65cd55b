package evws

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evws/internal/deflate"
)

type handler struct {
	loop   *evloop.Loop
	opts   Options
	onOpen func(*Conn, *http.Request)
}

// upgrade is a request that has been accepted, on its way to the handler's loop.
type upgrade struct {
	*handler
	request  *http.Request
	task     *evloop.Task // nil unless the handler runs in one
	settings settings
	response []byte
}

const unavailable = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

// Handler returns a handler that makes each request a WebSocket on l, and calls onOpen
// there before any message is delivered. It works under package evhttp, on l or on
// another loop, and under net/http, for which l must be kept running: see [evloop.Loop.Hold].
//
// A request that is not a valid upgrade, or is from another origin, gets a 4xx reply.
// To authenticate, wrap the handler; header fields that the wrapper has set, such as
// cookies, are part of the response. ServeHTTP returns once onOpen has, which ends the
// request's context.
//
// Nil options mean the defaults, and invalid ones panic.
func Handler(l *evloop.Loop, opts *Options, onOpen func(*Conn, *http.Request)) http.Handler {
	require(l != nil && onOpen != nil, "loop or callback for Handler")
	complete, err := opts.withDefaults()
	if err != nil {
		panic("evws: Handler: " + err.Error())
	}
	return &handler{loop: l, opts: complete, onOpen: onOpen}
}

// SameOrigin reports whether r comes from a page of the host and port that it asks, or
// has no Origin and so is not a browser's. Over TLS the page must be https too.
func SameOrigin(r *http.Request) bool {
	origins := r.Header["Origin"]
	if len(origins) == 0 {
		return true
	}
	origin, err := url.Parse(origins[0])
	if err != nil || len(origins) > 1 || origin.Host == "" || origin.User != nil {
		return false
	}
	usualPort := ":80"
	if isSecure(origin) {
		usualPort = ":443"
	} else if r.TLS != nil {
		return false
	}
	return strings.EqualFold(strings.TrimSuffix(origin.Host, usualPort), strings.TrimSuffix(r.Host, usualPort))
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, why := h.check(w.Header(), r)
	if status != http.StatusSwitchingProtocols {
		http.Error(w, why, status)
		return
	}
	u := h.negotiate(w.Header(), r)
	if t := evhttp.TaskOf(r); t != nil {
		u.task, _ = t.Loop().Caller() // a wrapper may have started a goroutine
	}
	err := u.takeStream(w)
	if errors.Is(err, http.ErrNotSupported) {
		err = u.hijack(w)
	}
	if err != nil && !errors.Is(err, evloop.ErrClosed) {
		http.Error(w, "cannot take over the connection: "+err.Error(), http.StatusInternalServerError)
	}
}

// check returns the status to reply with, and adds to reply what a refusal calls for.
func (h *handler) check(reply http.Header, r *http.Request) (status int, why string) {
	key, err := base64.StdEncoding.DecodeString(r.Header.Get(keyField))
	switch {
	case r.Method != http.MethodGet:
		reply.Set("Allow", http.MethodGet)
		return http.StatusMethodNotAllowed, "a WebSocket is opened with GET"
	case r.ProtoMajor != 1 || r.ProtoMinor < 1:
		return http.StatusBadRequest, "a WebSocket is opened over HTTP/1.1"
	case !isUpgrade(r.Header) || !slices.Equal(r.Header[versionField], []string{version}):
		reply.Set("Connection", "Upgrade")
		reply.Set("Upgrade", "websocket")
		reply.Set(versionField, version)
		return http.StatusUpgradeRequired, "this address is for WebSocket, version " + version
	case err != nil || len(key) != keyBytes || len(r.Header[keyField]) != 1:
		return http.StatusBadRequest, "malformed Sec-WebSocket-Key"
	case r.ContentLength != 0:
		return http.StatusBadRequest, "a WebSocket is opened without a body"
	case !h.opts.CheckOrigin(r):
		return http.StatusForbidden, "this origin may not open a WebSocket"
	}
	return http.StatusSwitchingProtocols, ""
}

// negotiate settles the subprotocol and the compression, and writes the response.
func (h *handler) negotiate(extra http.Header, r *http.Request) *upgrade {
	u := &upgrade{handler: h, request: r, settings: h.opts.settings()}
	u.response = append(make([]byte, 0, 144), "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"...)
	u.addField("Sec-WebSocket-Accept", acceptFor(r.Header.Get(keyField)))
	for _, name := range h.opts.Subprotocols {
		if slices.Contains(elements(r.Header, protocolField), name) {
			u.settings.subprotocol = name
			u.addField("Sec-WebSocket-Protocol", name)
			break
		}
	}
	if h.opts.Compression {
		var answer string
		u.settings.compression, answer = deflate.Accept(elements(r.Header, extensionsField))
		u.addField("Sec-WebSocket-Extensions", answer)
	}
	if len(extra) > 0 {
		extra = extra.Clone()
		maps.DeleteFunc(extra, func(name string, _ []string) bool { return isHandshakeField(name) })
		response := bytes.NewBuffer(u.response)
		_ = extra.Write(response) // it turns line breaks into spaces, and a buffer cannot fail
		u.response = response.Bytes()
	}
	u.response = append(u.response, "\r\n"...)
	return u
}

func (u *upgrade) addField(name, value string) {
	if value != "" {
		u.response = append(append(append(append(u.response, name...), ": "...), value...), "\r\n"...)
	}
}

// takeStream gets the connection from package evhttp.
func (u *upgrade) takeStream(w http.ResponseWriter) error {
	var foreign *evloop.Stream // on another loop
	var detached chan net.Conn
	err := evhttp.TakeStream(w, func(s *evloop.Stream) {
		if s.Loop() == u.loop {
			u.open(s)
			return
		}
		foreign, detached = s, make(chan net.Conn, 1)
		s.Pause()
		if u.task == nil {
			detach(context.Background(), s, func(conn net.Conn, _ error) { detached <- conn })
		}
	})
	if foreign == nil {
		return err
	}
	if u.task != nil {
		conn, _ := evloop.Await(u.task, func(ctx context.Context, done func(net.Conn, error)) { detach(ctx, foreign, done) })
		detached <- conn
	}
	if conn := <-detached; conn != nil { // otherwise it has been aborted
		u.move(conn, nil)
	}
	return nil
}

// hijack gets the connection from any other server, or through a wrapper that has no Unwrap.
func (u *upgrade) hijack(w http.ResponseWriter) error {
	conn, rw, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	buffered, _ := rw.Peek(rw.Reader.Buffered()) // they are there
	onStream, ok := conn.(interface{ Stream() *evloop.Stream })
	if ok && u.task != nil && onStream.Stream().Loop() == u.loop && len(buffered) == 0 {
		u.open(onStream.Stream())
	} else {
		u.move(conn, buffered)
	}
	return nil
}

// move waits for adopt, in a way that does not block the handler's own loop.
func (u *upgrade) move(conn net.Conn, buffered []byte) {
	if u.task == nil {
		u.adopt(u.request.Context(), conn, buffered)
		return
	}
	_, err := evloop.Await(u.task, func(ctx context.Context, done func(struct{}, error)) {
		// It has a connection to see to, so it must start even if the task is cancelled.
		evloop.Go(context.Background(), u.task.Loop(), func(context.Context) (struct{}, error) {
			u.adopt(ctx, conn, buffered)
			return struct{}{}, nil
		}, done)
	})
	repanic(err)
}

// adopt moves conn onto the loop, from another goroutine.
func (u *upgrade) adopt(ctx context.Context, conn net.Conn, buffered []byte) {
	adopted := false
	err := u.loop.Call(ctx, func() {
		if s, err := u.loop.Adopt(conn, buffered); err == nil {
			adopted = true
			u.open(s)
		}
	})
	if !adopted {
		_, _ = io.WriteString(conn, unavailable) // there is nobody else to tell
		_ = conn.Close()
	}
	repanic(err)
}

// open runs on the loop.
func (u *upgrade) open(s *evloop.Stream) {
	if _, err := s.Write(u.response); err == nil { // otherwise the client has left
		open(s, u.settings, func(c *Conn) { u.onOpen(c, u.request) })
	}
}

// detach leaves no stream behind, even if it is refused.
func detach(ctx context.Context, s *evloop.Stream, done func(net.Conn, error)) {
	s.Detach(ctx, func(conn net.Conn, err error) {
		if err != nil {
			s.Abort()
		}
		done(conn, err)
	})
}

// repanic makes a panic of onOpen the handler's, for the server to report.
func repanic(err error) {
	if p, ok := errors.AsType[*evloop.PanicError](err); ok {
		panic(p)
	}
}
