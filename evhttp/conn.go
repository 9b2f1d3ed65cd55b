package evhttp

import (
	"crypto/tls"
	"net"
	"time"

	"github.com/evloop/evloop"
)

// A conn is all that the server keeps for a connection between requests. A header that is
// still arriving stays in the stream, so a slow client has no session and no goroutine.
// Its fields fill 48 bytes, and one more would cost 16.
type conn struct {
	stream *evloop.Stream

	// The rest is the loop's alone, up to last.
	*attendant
	prev, next *conn // in a waitQueue
	since      time.Duration
	scanned    int32  // how much of the next header has been seen, and found incomplete
	slot       uint16 // in the server's remoteNames

	last lastRequest // a session has it while it is running
}

// An attendant is who looks after a connection: its endpoint alone between requests, and
// otherwise a session too. Each of those has one, so a connection points to either.
type attendant struct {
	*endpoint
	session *session
}

// An endpoint is the server's end of a connection. Those without TLS can share theirs.
type endpoint struct {
	srv     *Server
	local   net.Addr
	tls     *tls.ConnectionState
	between attendant // for its connections that have no session
}

func newEndpoint(srv *Server, local net.Addr, state *tls.ConnectionState) *endpoint {
	e := &endpoint{srv: srv, local: local, tls: state}
	e.between.endpoint = e
	return e
}

func (c *conn) onData(p []byte) int {
	if c.session != nil {
		c.session.receive(p)
		return len(p)
	}
	input, begun := c.last.skipGap(p)
	if !begun {
		return 0
	}
	n, checked := findHead(input, int(c.scanned))
	if n == 0 && len(input) <= c.srv.maxHead() && !isMalformed(input, checked) {
		c.awaitHead(len(input))
		return 0
	}
	c.startSession(input, n, false)
	return len(p)
}

func (c *conn) onEnd(rest []byte) {
	if c.session != nil {
		c.session.endInput()
		return
	}
	if input, begun := c.last.skipGap(rest); begun {
		c.startSession(input, 0, true)
	} else {
		c.close()
	}
}

func (c *conn) onClose(err error) {
	c.srv.forget(c)
	if c.session != nil {
		c.session.streamClosed(err)
	}
}

// awaitHead starts the header's timeout, unless that has run since the connection began.
func (c *conn) awaitHead(scanned int) {
	if c.scanned == 0 && (c.last != noRequest || c.srv.draining.Load()) {
		c.srv.heading.push(c, c.srv.elapsed())
	}
	c.scanned = int32(scanned)
}

// startSession serves input, which begins with a header of n bytes, or with a bad one if n is 0.
func (c *conn) startSession(input []byte, n int, ended bool) {
	c.leaveQueue()
	c.scanned = 0
	if c.last != noRequest {
		c.srv.reuse++
	}
	if c.srv.draining.Load() {
		c.srv.lastCall = c.srv.elapsed()
	}
	c.srv.takeSession().start(c, input, n, ended)
}

func (c *conn) close() {
	c.leaveQueue()
	_ = c.stream.Close() // it may be closing already
}

// remoteNames keeps the clients' addresses as text for the connections that were served last,
// so that a busy one need not format its own for each request, nor an idle one hold it.
type remoteNames struct {
	slots [1024]remoteName
	last  uint16
}

type remoteName struct {
	conn *conn
	text string
}

func (n *remoteNames) nextSlot() uint16 {
	n.last = (n.last + 1) % uint16(len(n.slots))
	return n.last
}

func (n *remoteNames) of(c *conn) string {
	name := &n.slots[c.slot]
	if name.conn != c {
		*name = remoteName{conn: c}
		if addr := c.stream.RemoteAddr(); addr != nil {
			name.text = addr.String()
		}
	}
	return name.text
}

func (n *remoteNames) forget(c *conn) {
	if name := &n.slots[c.slot]; name.conn == c {
		*name = remoteName{}
	}
}
