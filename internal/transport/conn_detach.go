package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// Detach implements [Detacher]. Nothing may be left to write.
func (c *Conn) Detach() (net.Conn, []byte, error) {
	conn, ok := c.rw.(net.Conn)
	if !ok {
		return nil, nil, fmt.Errorf("it is no connection: %w", errors.ErrUnsupported)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released, c.want = true, 0
	if c.in.running && c.isPrompt() {
		c.unlocked(func() {
			_ = conn.SetReadDeadline(time.Unix(1, 0)) // if it is closed, the read has ended too
			c.goroutines.Wait()
			_ = conn.SetReadDeadline(time.Time{})
		})
		c.in.forgetTimeout()
	}
	input := make([]byte, c.in.held)
	input = input[:c.in.take(input)]
	// Another connection's deadlines may do nothing, or be fatal to it.
	if c.in.running || c.in.err != nil && c.in.err != io.EOF { //nolint:errorlint // bare
		conn = &resumed{Conn: conn, from: c}
	}
	return conn, input, nil
}

// resumed is a detached connection whose first Read takes over from the transport's last.
type resumed struct {
	net.Conn
	from *Conn
}

func (r *resumed) Read(p []byte) (int, error) {
	c := r.from
	c.goroutines.Wait()
	c.mu.Lock()
	c.in.forgetTimeout() // if the deadline still stands, the connection says so again
	n, err := c.in.take(p), c.in.err
	more := c.in.first != nil
	c.mu.Unlock()
	switch {
	case n > 0 || more:
		return n, nil
	case err != nil:
		return 0, err
	}
	return r.Conn.Read(p)
}

func (r *resumed) CloseWrite() error {
	if closer, ok := r.Conn.(halfCloser); ok {
		return closer.CloseWrite()
	}
	return errNoHalfClose
}

func (r *resumed) NetConn() net.Conn { return r.Conn }

// adopt returns the transport, ready to be started again.
func (r *resumed) adopt() (Connection, error) {
	_ = r.SetDeadline(time.Time{}) // it may have none
	c := r.from
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released, c.notifier = false, nil
	c.in.forgetTimeout()
	return Connection{Other: c}, nil
}

func (in *input) forgetTimeout() {
	if errors.Is(in.err, os.ErrDeadlineExceeded) {
		in.err = nil
	}
}
