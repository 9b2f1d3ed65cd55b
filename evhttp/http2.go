package evhttp

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/evloop/evloop"
)

// acceptHTTP2 hands a stream to net/http. The job that waits for the connection is what
// keeps the loop alive, and tells when the loop gives up on it.
func (srv *Server) acceptHTTP2(s *evloop.Stream, state *tls.ConnectionState) {
	s.Detach(context.Background(), func(c net.Conn, err error) {
		if err != nil {
			srv.loop.Logger().Warn("evhttp: cannot serve HTTP/2", "remote", s.RemoteAddr(), "error", err)
			s.Abort()
			return
		}
		evloop.Go(context.Background(), srv.loop, func(ctx context.Context) (none struct{}, _ error) {
			srv.serveHTTP2(ctx, c, state)
			return none, nil
		}, func(_ struct{}, err error) {
			if err != nil { // it never ran
				_ = c.Close()
			}
		})
	})
}

// serveHTTP2 returns when c has closed and its handlers have returned, or ctx has ended.
// Each connection has an http.Server of its own, so each can be shut down in its own time.
func (srv *Server) serveHTTP2(ctx context.Context, c net.Conn, state *tls.ConnectionState) {
	accepted := time.Now()
	used, markUsed := context.WithCancel(ctx)
	defer markUsed()
	open, markClosed := context.WithCancel(ctx)
	defer markClosed()
	var running handlerCount
	server := srv.newHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		markUsed()
		running.add(1)
		defer running.add(-1)
		r.TLS = state
		if srv.opts.OnLoop {
			srv.serveOnLoop(w, r)
		} else {
			srv.handler.ServeHTTP(w, r)
		}
	}))
	server.ErrorLog = slog.NewLogLogger(srv.loop.Logger().Handler(), slog.LevelError)
	server.HTTP2 = &http.HTTP2Config{WriteByteTimeout: srv.stallTimeout()}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			markClosed()
		}
	}
	// Without its ConnectionState, net/http takes the connection for one in the clear.
	_ = server.Serve(&singleListener{conn: struct{ net.Conn }{c}}) // it ends at the second Accept
	select {
	case <-open.Done():
	case <-srv.drain:
		select { // a new client's first request may be on its way
		case <-used.Done():
		case <-open.Done():
		case <-time.After(min(quietAfterAccept-time.Since(accepted), time.Until(srv.epoch.Add(srv.cutoff)))):
		}
		_ = server.Shutdown(open) // what ends it early is seen to below
	}
	_ = server.Close()
	select {
	case <-running.zero():
	case <-ctx.Done():
	}
}

// A singleListener has one connection to accept.
type singleListener struct {
	conn     net.Conn
	accepted bool
}

func (ln *singleListener) Accept() (net.Conn, error) {
	if ln.accepted {
		return nil, net.ErrClosed
	}
	ln.accepted = true
	return ln.conn, nil
}

func (ln *singleListener) Close() error   { return nil }
func (ln *singleListener) Addr() net.Addr { return ln.conn.LocalAddr() }

// handlerCount is a sync.WaitGroup whose wait can be given up.
type handlerCount struct {
	mu      sync.Mutex
	n       int
	reached chan struct{}
}

func (h *handlerCount) add(delta int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.n += delta
	if h.n == 0 && h.reached != nil {
		close(h.reached)
		h.reached = nil
	}
}

// zero returns a channel that is closed once no handler is running.
func (h *handlerCount) zero() <-chan struct{} {
	reached := make(chan struct{})
	h.mu.Lock()
	h.reached = reached
	h.mu.Unlock()
	h.add(0)
	return reached
}
