package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
)

// Limits on the bytes of a request as they are sent, so a body's includes its chunk sizes.
const (
	maxHeader = 16 << 10
	maxBody   = 1 << 20
)

var errTooLarge = errors.New("request too large")

// conn is one client's connection. Its methods run in that client's task.
type conn struct {
	*server
	socket net.Conn
	in     *bufio.Reader // reads through conn.Read
	out    []byte

	used      bool  // a request has been answered
	idle      bool  // waiting for the first byte of a request
	timed     bool  // the present wait has its deadline
	allowance int   // bytes that may still be read for the present header or body
	readErr   error // kept because the parser reports a line cut short as malformed
}

func (c *conn) serve() {
	for c.awaitRequest() {
		req, status := c.readRequest()
		// While draining, pipelined requests that are already here still get their replies.
		last := status != http.StatusOK || req.Close || c.draining && c.in.Buffered() == 0
		if err := c.reply(req, status, last); err != nil || last {
			return
		}
		c.used = true
	}
}

// awaitRequest skips blank lines, and reports whether a request has begun.
func (c *conn) awaitRequest() bool {
	c.idle, c.timed, c.allowance = true, false, maxHeader-c.in.Buffered()
	for {
		b, err := c.in.ReadByte()
		if err != nil {
			return false
		}
		if b != '\r' && b != '\n' {
			c.idle, c.timed = false, false
			return c.in.UnreadByte() == nil
		}
	}
}

// readRequest reads a request and discards its body, and returns the reply's status.
// The request is nil if its header could not be read.
func (c *conn) readRequest() (*http.Request, int) {
	req, err := http.ReadRequest(c.in)
	if err != nil {
		return nil, c.readFailure(http.StatusRequestHeaderFieldsTooLarge)
	}
	if status := vet(req); status != http.StatusOK || req.Body == http.NoBody {
		return req, status
	}
	if expectation(req) != "" {
		if _, err := io.WriteString(c.socket, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
			return req, http.StatusBadRequest
		}
	}
	c.timed, c.allowance = false, maxBody-c.in.Buffered()
	if _, err := io.Copy(io.Discard, req.Body); err != nil {
		return req, c.readFailure(http.StatusRequestEntityTooLarge)
	}
	return req, http.StatusOK
}

func (c *conn) readFailure(ifTooLarge int) (status int) {
	switch {
	case errors.Is(c.readErr, errTooLarge):
		return ifTooLarge
	case errors.Is(c.readErr, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout
	}
	return http.StatusBadRequest
}

// vet makes the checks that http.ReadRequest leaves to a server.
func vet(req *http.Request) (status int) {
	for name := range req.Header {
		if strings.Contains(name, " ") { // a proxy may take "Content-Length :" for the body's length
			return http.StatusBadRequest
		}
	}
	switch expect := expectation(req); {
	case req.ProtoMajor != 1:
		return http.StatusHTTPVersionNotSupported
	case req.Host == "" && req.ProtoMinor > 0:
		return http.StatusBadRequest
	case req.Method == http.MethodConnect: // success would promise a tunnel
		return http.StatusNotImplemented
	case expect != "" && !strings.EqualFold(expect, "100-continue"):
		return http.StatusExpectationFailed
	case req.ContentLength > maxBody:
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusOK
}

// expectation returns the Expect field, which means nothing in HTTP/1.0.
func expectation(req *http.Request) string {
	if req.ProtoMinor == 0 {
		return ""
	}
	return strings.Join(req.Header["Expect"], ",")
}

// reply needs no flush: the loop gathers a tick's writes into one system call.
func (c *conn) reply(req *http.Request, status int, last bool) error {
	body := c.greeting
	if status == http.StatusOK {
		c.out = append(c.out[:0], c.greetingHeader()...)
	} else {
		body = http.StatusText(status) + "\n"
		c.out = header(status, body, c.loop.Now())
	}
	if last {
		c.out = append(c.out, "Connection: close\r\n"...)
	} else if req.ProtoMinor == 0 {
		c.out = append(c.out, "Connection: keep-alive\r\n"...)
	}
	c.out = append(c.out, "\r\n"...)
	if req == nil || req.Method != http.MethodHead {
		c.out = append(c.out, body...)
	}
	_, err := c.socket.Write(c.out)
	return err
}

// Read reads from the socket within the limits on size and time. The deadline is set
// only here, since most requests arrive whole and never need one.
func (c *conn) Read(p []byte) (n int, err error) {
	if c.allowance <= 0 {
		c.readErr = errTooLarge
	}
	if c.readErr == nil {
		if !c.timed {
			c.setDeadline()
		}
		n, c.readErr = c.socket.Read(p[:min(len(p), c.allowance)])
		c.allowance -= n
	}
	return n, c.readErr
}

func (c *conn) setDeadline() {
	wait := c.timeout
	if c.idle && c.draining {
		wait = min(lastCall, c.grace/2)
	} else if c.idle && c.used {
		wait = idleTimeout
	}
	c.timed = true
	_ = c.socket.SetReadDeadline(c.loop.Now().Add(wait)) // it fails only once closed
}
