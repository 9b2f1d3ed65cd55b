package soak

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/evhttp"
)

// A site is an HTTP server, with the WebSockets that begin there.
type site struct {
	*round
	unserved sync.Map // the ids of requests whose clients wait for the reply
}

// A call is one request and its reply. All of it follows from the path, so the handler
// can check the request of a client that has long gone.
type call struct {
	id, seed    uint64
	abandoned   bool // the client leaves
	body, reply []byte
	chunked     bool // the body
	sized       bool // the reply has a Content-Length
	unread      bool // the handler ignores the body
	lingers     bool // the handler stays until the client has left
}

const callPath = "/call/%d/%d/%t"

func (r *round) serveHTTP(name string, onLoop bool) []protocol {
	s := &site{round: r}
	mux := http.NewServeMux()
	mux.Handle("/call/", s)
	mux.Handle("/ws", r.webSocketHandler())
	srv := evhttp.NewServer(r.loop, mux, &evhttp.Options{OnLoop: onLoop, ReadHeaderTimeout: patience, IdleTimeout: patience})
	var addresses [transports]string
	for t := range transports {
		addresses[t] = r.listenOn(t, fmt.Sprint("http-", onLoop), srv.Accept)
	}
	return []protocol{{name, addresses, s.talk}, {"WebSocket from " + name, addresses, (*client).talkWebSocket}}
}

func (s *site) newCall(id, seed uint64, abandoned bool) *call {
	rng := rand.New(rand.NewPCG(seed, 0))
	c := &call{id: id, seed: seed, abandoned: abandoned, chunked: rng.IntN(2) == 0, sized: rng.IntN(2) == 0}
	c.unread, c.lingers = rng.IntN(8) == 0, abandoned && rng.IntN(2) == 0
	_, c.body = s.payload(rng, 19)
	_, c.reply = s.payload(rng, 20)
	if c.unread { // a longer one would cost the connection
		c.body, c.lingers = c.body[:min(len(c.body), 128<<10)], false
	}
	return c
}

func (s *site) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	s.handlers.begin()
	defer s.handlers.end()
	var id, seed uint64
	var abandoned bool
	if _, err := fmt.Sscanf(req.URL.Path, callPath, &id, &seed, &abandoned); err != nil {
		s.failf("no client asked for %q: %v", req.URL.Path, err)
		return
	}
	_, awaited := s.unserved.LoadAndDelete(id)
	if !awaited && !abandoned {
		s.failf("a request was served twice")
	}
	if evhttp.TaskOf(req) != nil {
		defer s.owe("a handler on the loop")()
	}
	err := s.answer(w, req, s.newCall(id, seed, abandoned))
	if errors.Is(err, errWrong) || !abandoned && !s.cutting.Load() {
		s.check("a handler", err)
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

func (s *site) answer(w http.ResponseWriter, req *http.Request, c *call) error {
	if !c.unread {
		if err := s.expectBody(req.Body, c.body); err != nil {
			return err
		}
	}
	if c.sized {
		w.Header().Set("Content-Length", strconv.Itoa(len(c.reply)))
	}
	rng := rand.New(rand.NewPCG(c.seed, 1))
	err := writeInPieces(w, c.reply, rng, func() {
		if rng.IntN(4) == 0 {
			w.(http.Flusher).Flush()
		}
	})
	if c.lingers {
		w.(http.Flusher).Flush()
		s.linger(req)
	}
	return err
}

func (s *site) linger(req *http.Request) {
	if t := evhttp.TaskOf(req); t != nil {
		_ = t.Sleep(patience) // the context tells how it ended
	} else {
		select {
		case <-req.Context().Done():
		case <-time.After(patience):
		}
	}
	if req.Context().Err() == nil && !s.cutting.Load() {
		s.failf("a request's context outlived its client")
	}
	s.count("handlers that saw their client leave", 1)
}

// expectBody reads all of a body, which may fail but must never end early.
func (r *round) expectBody(body io.Reader, want []byte) error {
	err := r.expect(body, want)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: a cut body looked whole: %w", errWrong, err)
	} else if err != nil {
		return err
	}
	return expectEnd(body)
}

// talk sends batches of pipelined requests. Then it leaves in the middle of another
// request, asks the server to close, or just closes.
func (s *site) talk(c *client) error {
	for range 1 + c.rng.IntN(4) {
		if err := s.pipeline(c, 1+c.rng.IntN(4), false); err != nil {
			return err
		}
	}
	switch c.rng.IntN(3) {
	case 0:
		return s.abandon(c)
	case 1:
		if err := s.pipeline(c, 1, true); err != nil {
			return err
		}
		return expectEnd(c.in)
	}
	return nil
}

// pipeline sends n requests. It may stop inside the last one's header until the others have
// been answered, so that the server must keep that part between requests.
func (s *site) pipeline(c *client, n int, last bool) error {
	const shortestHeader = 60
	var requests bytes.Buffer
	calls, lastBegins := make([]*call, n), 0
	for i := range calls {
		calls[i], lastBegins = s.newCall(s.lastID.Add(1), c.rng.Uint64(), false), requests.Len()
		s.unserved.Store(calls[i].id, nil)
		calls[i].writeRequest(&requests, last)
	}
	if c.rng.IntN(2) == 0 {
		if err := c.makeCalls(requests.Next(lastBegins+c.rng.IntN(shortestHeader)), calls[:n-1]); err != nil {
			return err
		}
		calls = calls[n-1:]
	}
	return c.makeCalls(requests.Bytes(), calls)
}

func (c *client) makeCalls(requests []byte, answered []*call) error {
	return c.exchange(requests, false, func() error {
		for _, call := range answered {
			if err := c.expectReply(call); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *client) expectReply(call *call) error {
	res, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("%w status %s", errWrong, res.Status)
	}
	if err := c.expectBody(res.Body, call.reply); err != nil {
		return err
	}
	c.count("HTTP replies", 1)
	return nil
}

func (s *site) abandon(c *client) error {
	defer c.leave()
	var request bytes.Buffer
	call := s.newCall(0, c.rng.Uint64(), true)
	call.writeRequest(&request, false)
	if c.rng.IntN(2) == 0 {
		request.Truncate(c.rng.IntN(request.Len()))
		_, err := request.WriteTo(c.conn)
		return err
	}
	if _, err := request.WriteTo(c.conn); err != nil {
		return err
	}
	_, err := io.CopyN(io.Discard, c.in, c.rng.Int64N(int64(len(call.reply))+1))
	return err
}

func (c *call) writeRequest(to *bytes.Buffer, last bool) {
	fmt.Fprintf(to, "POST "+callPath+" HTTP/1.1\r\nHost: soak\r\n", c.id, c.seed, c.abandoned)
	if last {
		to.WriteString("Connection: close\r\n")
	}
	if !c.chunked {
		fmt.Fprintf(to, "Content-Length: %d\r\n\r\n%s", len(c.body), c.body)
		return
	}
	to.WriteString("Transfer-Encoding: chunked\r\n\r\n")
	rng := rand.New(rand.NewPCG(c.seed, 2))
	for p := c.body; len(p) > 0; {
		n := 1 + rng.IntN(len(p))
		fmt.Fprintf(to, "%x\r\n%s\r\n", n, p[:n])
		p = p[n:]
	}
	to.WriteString("0\r\n\r\n")
}

// handlerCount counts the handlers that are running. One on a goroutine may begin or end
// after its loop has closed, which rules out a sync.WaitGroup.
type handlerCount struct{ n atomic.Int64 }

func (h *handlerCount) begin() { h.n.Add(1) }
func (h *handlerCount) end()   { h.n.Add(-1) }

func (h *handlerCount) wait() {
	for h.n.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
}
