// Package routers_test runs a third-party router, with its middleware, on evhttp.
package routers_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

func newRouter() http.Handler {
	router := chi.NewRouter()
	router.Use(middleware.RequestID, middleware.Timeout(time.Minute), middleware.GetHead, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(middleware.NewWrapResponseWriter(w, r.ProtoMajor), r)
		})
	})
	router.With(middleware.Compress(5)).Get("/users/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, strings.Repeat(chi.URLParam(r, "name"), 2000))
	})
	router.Post("/count", func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		w.(http.Flusher).Flush()
		fmt.Fprint(w, n, err)
	})
	router.Get("/hijack", func(w http.ResponseWriter, _ *http.Request) {
		c, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			panic(err)
		}
		defer c.Close()
		fmt.Fprint(c, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nby hand")
	})
	return router
}

func TestChiAnswersAsUnderNetHTTP(t *testing.T) {
	reference := httptest.NewServer(newRouter())
	defer reference.Close()
	for _, onLoop := range []bool{false, true} {
		url := "http://" + serve(t, &evhttp.Options{OnLoop: onLoop}).String()
		for _, request := range []string{"GET /users/ann", "HEAD /users/ann", "PUT /users/ann", "POST /count", "GET /hijack", "GET /none"} {
			method, path, _ := strings.Cut(request, " ")
			if got, want := ask(t, method, url+path), ask(t, method, reference.URL+path); got != want {
				t.Errorf("%s with OnLoop=%t:\n got %.300s\nwant %.300s", request, onLoop, got, want)
			}
		}
	}
}

func serve(t *testing.T, opts *evhttp.Options) net.Addr {
	loop, err := evloop.New(nil)
	check(t, err)
	ln, err := loop.Listen("tcp", "127.0.0.1:0", evhttp.NewServer(loop, newRouter(), opts).Accept)
	check(t, err)
	ended := make(chan error)
	go func() { ended <- loop.Run(context.Background()) }()
	t.Cleanup(func() {
		loop.Shutdown(time.Minute)
		check(t, <-ended)
		check(t, loop.Close())
	})
	return ln.Addr()
}

func ask(t *testing.T, method, url string) string {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader(strings.Repeat("x", 1<<20))
	}
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	check(t, err)
	reply, err := http.DefaultClient.Do(request)
	check(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	check(t, err)
	reply.Header.Del("Date")
	reply.Header.Del("Allow") // chi lists the methods in a map's order
	return fmt.Sprint(reply.Status, reply.Header, reply.Uncompressed, string(text))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
