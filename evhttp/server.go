package evhttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop"
)

const (
	defaultHeaderTimeout = 10 * time.Second
	defaultIdleTimeout   = 2 * time.Minute
	// headerSlack is what net/http allows beyond MaxHeaderBytes.
	headerSlack = 4096
	// drainTime is the grace period of ListenAndServe.
	drainTime = 30 * time.Second

	// A shutdown cannot see a request that is on its way, so it closes a connection only when
	// that has been silent for a while, and no other has brought a request. The clients of a
	// busy server get longest, since they are held up by replacing the connections that it ends.
	// A new connection is not idle: its client would not retry, and net/http gives it up to 6 s.
	quietAfterReply  = 100 * time.Millisecond
	quietUnderLoad   = time.Second
	quietAfterAccept = 6 * time.Second
	busyReuse        = 32 // see Server.reuse

	// Sessions and workers that are not in use are kept for spareTime, and at most maxSpare of each.
	spareTime = time.Second
	maxSpare  = 1024
)

// Options configures a Server. A zero field means its default.
type Options struct {
	// OnLoop runs handlers as tasks on the loop, where they need no locks and must not block.
	OnLoop bool
	// ReadHeaderTimeout limits the time from a request's first bytes, or from the start of
	// the connection, to the end of its header. The default is 10 s; less than 0 is no limit.
	ReadHeaderTimeout time.Duration
	// IdleTimeout limits the wait for the next request. The default is 2 min; less than 0
	// is no limit. A client that takes none of its reply for as long, and at least for
	// 2 min, is cut off.
	IdleTimeout time.Duration
	// MaxHeaderBytes limits a request's line and header, as in [http.Server]. The default
	// is [http.DefaultMaxHeaderBytes].
	MaxHeaderBytes int
}

// Server serves HTTP on the streams of one loop. It needs no Close: the loop's shutdown
// finishes the requests in progress and closes the idle connections.
type Server struct {
	loop     *evloop.Loop
	handler  http.Handler
	opts     Options
	settings *http.Server // what handlers find under http.ServerContextKey
	epoch    time.Time
	draining atomic.Bool
	drain    chan struct{} // closed when a shutdown begins
	cutoff   time.Duration // when that stops waiting for requests; set before drain is closed

	// The rest is the loop's alone, up to mu.
	plain    *endpoint // of the latest connection without TLS
	conns    int
	reuse    int           // requests that followed others on their connections, halved each second of work
	lastCall time.Duration // when a shutdown last saw a request
	patience time.Duration // see SetShutdownWait
	idle     waitQueue
	heading  waitQueue // new connections, and those with a part of a header
	silent   waitQueue // new connections during a shutdown
	spare    []*session
	trim     *evloop.Timer
	workers  workers
	names    remoteNames
	serving  []*session // those that serviceAll is working through

	mu       sync.Mutex
	notified []*session
	late     map[*conn]int // replies during a shutdown
	service  func()        // serviceAll, bound once
}

// NewServer returns a server for the streams of l. A nil handler means
// [http.DefaultServeMux], and nil options mean the defaults.
func NewServer(l *evloop.Loop, h http.Handler, opts *Options) *Server {
	if h == nil {
		h = http.DefaultServeMux
	}
	srv := &Server{loop: l, handler: h, opts: opts.withDefaults(), epoch: l.Now(), drain: make(chan struct{})}
	srv.settings = srv.newHTTPServer(h)
	srv.service, srv.late = srv.serviceAll, make(map[*conn]int)
	srv.workers.loop = l
	srv.idle.init(srv, srv.opts.IdleTimeout)
	srv.heading.init(srv, srv.opts.ReadHeaderTimeout)
	srv.silent.init(srv, srv.opts.ReadHeaderTimeout)
	srv.silent.shorten(quietAfterAccept)
	srv.trim = newIdleTimer(l, srv.dropSpares)
	l.OnShutdown(srv.beginDrain)
	return srv
}

// ListenAndServe serves h on the TCP address addr, with a loop for each processor. When
// ctx ends it stops accepting, gives the requests in progress 30 s to finish, and returns
// nil if they did.
func ListenAndServe(ctx context.Context, addr string, h http.Handler) error {
	group, err := evloop.NewGroup(nil)
	if err != nil {
		return err
	}
	err = group.Start(func(l *evloop.Loop, _ int) error {
		_, err := l.Listen("tcp", cmp.Or(addr, ":http"), NewServer(l, h, nil).Accept)
		return err
	})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { group.Shutdown(drainTime) })()
	return group.Wait()
}

// Accept serves requests from s, which must belong to the server's loop, until it closes.
// It is the onAccept for [evloop.Loop.Listen], ListenTLS and Serve.
func (srv *Server) Accept(s *evloop.Stream) {
	if s.Loop() != srv.loop {
		panic("evhttp: Accept of another loop's stream; make a server for each loop")
	}
	c := &conn{attendant: &srv.endpointOf(s).between, stream: s, slot: srv.names.nextSlot()}
	if c.tls != nil && c.tls.NegotiatedProtocol == "h2" {
		srv.acceptHTTP2(s, c.tls)
		return
	}
	srv.conns++
	s.SetThrottle(false) // a handler may read while it waits to write, so sessions apply their own limits
	s.OnData(c.onData)
	s.OnEnd(c.onEnd)
	s.OnClose(c.onClose)
	if srv.draining.Load() {
		srv.silent.push(c, srv.elapsed())
	} else {
		srv.heading.push(c, srv.elapsed())
	}
}

// SetShutdownWait makes a later shutdown keep idle HTTP/1 connections for at least d, and at
// most a third of its grace period, for a client that does not retry when one closes under its
// request. That is for a restart, in which a successor is serving already, so that being slow
// costs nothing. Call it on the loop.
func (srv *Server) SetShutdownWait(d time.Duration) { srv.patience = d }

func (o *Options) withDefaults() (opts Options) {
	if o != nil {
		opts = *o
	}
	opts.ReadHeaderTimeout = cmp.Or(opts.ReadHeaderTimeout, defaultHeaderTimeout)
	opts.IdleTimeout = cmp.Or(opts.IdleTimeout, defaultIdleTimeout)
	if opts.MaxHeaderBytes <= 0 {
		opts.MaxHeaderBytes = http.DefaultMaxHeaderBytes
	}
	opts.MaxHeaderBytes = min(opts.MaxHeaderBytes, math.MaxInt32-2*headerSlack)
	return opts
}

// newIdleTimer returns a timer that is stopped, and never keeps l alive.
func newIdleTimer(l *evloop.Loop, fn func()) *evloop.Timer {
	t := l.AfterFunc(time.Hour, fn)
	t.Stop()
	t.Unref()
	return t
}

func (srv *Server) endpointOf(s *evloop.Stream) *endpoint {
	local := s.LocalAddr()
	if state, ok := s.ConnectionState(); ok {
		return newEndpoint(srv, local, new(state))
	}
	if tcp, ok := local.(*net.TCPAddr); !ok || srv.plain == nil || srv.plain.local != net.Addr(tcp) {
		srv.plain = newEndpoint(srv, local, nil)
	}
	return srv.plain
}

func (srv *Server) newHTTPServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler:           h,
		ReadHeaderTimeout: srv.opts.ReadHeaderTimeout,
		IdleTimeout:       srv.opts.IdleTimeout,
		MaxHeaderBytes:    srv.opts.MaxHeaderBytes,
	}
}

func (srv *Server) maxHead() int { return srv.opts.MaxHeaderBytes + headerSlack }

// stallTimeout is how long a client may hold up a reply, or 0 for ever.
func (srv *Server) stallTimeout() time.Duration {
	if srv.opts.IdleTimeout < 0 {
		return 0
	}
	return max(srv.opts.IdleTimeout, defaultIdleTimeout)
}

// elapsed is the loop's clock, in a third of the room that a time takes.
func (srv *Server) elapsed() time.Duration { return srv.loop.Now().Sub(srv.epoch) }

// now is the handlers' clock: the loop's for its tasks, and the real one for goroutines.
func (srv *Server) now() time.Time {
	if srv.opts.OnLoop {
		if _, onLoop := srv.loop.Caller(); onLoop {
			return srv.loop.Now()
		}
	}
	return time.Now()
}

// handlerFor keeps "OPTIONS *", which asks about the server itself, from the application.
func (srv *Server) handlerFor(r *http.Request) http.Handler {
	if r.RequestURI == "*" && r.Method == http.MethodOptions {
		return http.HandlerFunc(serveOptions)
	}
	return srv.handler
}

func serveOptions(w http.ResponseWriter, r *http.Request) {
	const maxBody = 4 << 10
	w.Header().Set("Content-Length", "0")
	if n, _ := io.CopyN(io.Discard, r.Body, maxBody+1); n > maxBody {
		w.Header().Set("Connection", "close")
	}
}

func (srv *Server) beginDrain() {
	grace := srv.loop.Grace()
	srv.cutoff = srv.elapsed() + min(grace-grace/10, math.MaxInt64/2) // the rest is for closing
	srv.draining.Store(true)
	close(srv.drain)

	afterReply := quietAfterReply
	if srv.reuse >= busyReuse {
		afterReply = quietUnderLoad
	}
	afterReply = min(max(afterReply, srv.patience), grace/3)
	srv.idle.cutoff, srv.silent.cutoff = srv.cutoff, srv.cutoff
	srv.idle.shorten(afterReply)
	srv.silent.timeout = max(srv.silent.timeout, afterReply)
	for c := range srv.heading.all() {
		if c.scanned == 0 {
			srv.silent.push(c, c.since)
		}
	}
}

// countLate returns how many replies c has had during a shutdown, with this one. Any
// goroutine may call it.
func (srv *Server) countLate(c *conn) int {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.late[c]++
	return srv.late[c]
}

// forget is called once for each connection, when it has closed or been taken over.
func (srv *Server) forget(c *conn) {
	c.leaveQueue()
	srv.names.forget(c)
	if srv.draining.Load() {
		srv.mu.Lock()
		delete(srv.late, c)
		srv.mu.Unlock()
	}
	srv.conns--
	if srv.conns == 0 { // the loop may be closing, and no other callback would say so
		srv.workers.retire()
	}
}

func (srv *Server) takeSession() *session {
	last := len(srv.spare) - 1
	if last < 0 {
		return newSession(srv)
	}
	x := srv.spare[last]
	srv.spare[last] = nil
	srv.spare = srv.spare[:last]
	return x
}

func (srv *Server) keepSession(x *session) {
	if len(srv.spare) < maxSpare {
		srv.spare = append(srv.spare, x)
	}
}

func (srv *Server) trimSoon() {
	if !srv.trim.Active() {
		srv.trim.Reset(spareTime)
	}
}

func (srv *Server) dropSpares() {
	srv.reuse /= 2
	srv.spare = nil
	srv.workers.retire()
}

// notify has the loop call x.service. Any goroutine may call it.
func (srv *Server) notify(x *session) {
	srv.mu.Lock()
	srv.notified = append(srv.notified, x)
	first := len(srv.notified) == 1
	srv.mu.Unlock()
	if first {
		srv.post(srv.service)
	}
}

// post is [evloop.Loop.Post] for work that must not be dropped while the loop is open.
func (srv *Server) post(fn func()) {
	if err := srv.loop.Post(fn); !errors.Is(err, evloop.ErrQueueFull) {
		return
	}
	if _, onLoop := srv.loop.Caller(); onLoop {
		srv.loop.Immediate(fn)
	} else {
		time.AfterFunc(time.Millisecond, func() { srv.post(fn) })
	}
}

func (srv *Server) serviceAll() {
	srv.mu.Lock()
	srv.serving, srv.notified = srv.notified, srv.serving[:0]
	srv.mu.Unlock()
	now := srv.elapsed()
	for i, x := range srv.serving {
		srv.serving[i] = nil
		x.service(now)
	}
}
