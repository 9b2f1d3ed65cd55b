package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

const (
	idleTimeout = time.Minute // between the requests of a connection
	lastCall    = time.Second // for an idle connection of a stopping worker
	maxHeader   = 16 << 10
	maxBody     = 1 << 20
)

// greeter answers every request with the name of its worker.
type greeter struct {
	greeting    []byte
	contentType []string
	timeout     time.Duration
}

// newServer returns one worker. The loop's shutdown drains it.
func newServer(loop *evloop.Loop, id string, c config) *evhttp.Server {
	g := &greeter{
		greeting:    fmt.Appendf(nil, "Hello from worker %s, pid %d\n", id, os.Getpid()),
		contentType: []string{"text/plain; charset=utf-8"},
		timeout:     c.timeout,
	}
	server := evhttp.NewServer(loop, g, &evhttp.Options{
		ReadHeaderTimeout: c.timeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
	})
	server.SetShutdownWait(lastCall)
	return server
}

func (g *greeter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status := g.admit(w, r); status != http.StatusOK {
		w.Header().Set("Connection", "close")
		http.Error(w, http.StatusText(status), status)
		return
	}
	w.Header()["Content-Type"] = g.contentType
	_, _ = w.Write(g.greeting) // it fails only if the client has left
}

// admit discards the request's body, and returns the reply's status.
func (g *greeter) admit(w http.ResponseWriter, r *http.Request) (status int) {
	switch {
	case r.Method == http.MethodConnect: // success would promise a tunnel
		return http.StatusNotImplemented
	case r.ContentLength > maxBody:
		return http.StatusRequestEntityTooLarge
	case r.ContentLength == 0:
		return http.StatusOK
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(g.timeout)) // evhttp always supports it
	size, err := io.Copy(io.Discard, io.LimitReader(r.Body, maxBody+1))
	switch {
	case size > maxBody:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout
	case err != nil:
		return http.StatusBadRequest
	}
	return http.StatusOK
}
