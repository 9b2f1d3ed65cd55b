package transport

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// closeNotifyWait bounds the Close of a detached TLS connection whose peer does not read.
const closeNotifyWait = 5 * time.Second

// Detached returns what a Detacher gave as a connection that reads input first, and has
// the stream's addresses. A socket that needs neither keeps its own type.
func Detached(conn net.Conn, input []byte, local, remote net.Addr) net.Conn {
	if c, ok := conn.(*detachedTLS); ok {
		c.input, c.local, c.remote = input, local, remote
		return c
	}
	if len(input) == 0 && conn.RemoteAddr() != nil {
		return conn
	}
	return &detached{Conn: conn, input: input, local: local, remote: remote}
}

// detached is a connection with input in front of it.
type detached struct {
	net.Conn
	local, remote net.Addr
	gone          atomic.Bool // closed, or adopted again

	inputMu sync.Mutex
	input   []byte
}

// NetConn returns the connection beneath, as a tls.Conn does.
func (c *detached) NetConn() net.Conn    { return c.Conn }
func (c *detached) LocalAddr() net.Addr  { return c.local }
func (c *detached) RemoteAddr() net.Addr { return c.remote }

func (c *detached) Read(p []byte) (int, error) { return c.readFirst(p, c.Conn.Read) }

func (c *detached) readFirst(p []byte, then func([]byte) (int, error)) (int, error) {
	if c.gone.Load() {
		return 0, c.opError("read", net.ErrClosed)
	}
	c.inputMu.Lock()
	n := copy(p, c.input)
	c.input = c.input[n:]
	if len(c.input) == 0 {
		c.input = nil
	}
	c.inputMu.Unlock()
	if n > 0 {
		return n, nil
	}
	return then(p)
}

func (c *detached) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.opError("close", errors.ErrUnsupported)
}

func (c *detached) Close() error {
	wasGone := c.gone.Swap(true)
	if wasGone {
		return c.opError("close", net.ErrClosed)
	}
	return c.Conn.Close()
}

func (c *detached) opError(op string, err error) error {
	e := &net.OpError{Op: op, Source: c.local, Addr: c.remote, Err: err}
	if c.local != nil {
		e.Net = c.local.Network()
	}
	return e
}

// adopt takes the connection beneath back, with the input that is left.
func (c *detached) adopt() (Connection, error) {
	if c.gone.Load() {
		return Connection{}, net.ErrClosed
	}
	taken, err := FromConn(c.Conn)
	if err != nil {
		return taken, err
	}
	c.gone.Store(true)
	taken.Input = slices.Concat(c.input, taken.Input)
	taken.Local, taken.Remote = c.local, c.remote
	return taken, nil
}

// detachedTLS is a TLS transport as a connection. A bare tls.Conn would not do, since one
// write that times out breaks it for good. Here it only ever writes to memory, and what a
// deadline leaves of its records goes out ahead of the next.
type detachedTLS struct {
	detached
	tls      *TLS
	deadline atomic.Pointer[time.Time] // for writing
	writers  atomic.Int32

	sending sync.Mutex // held from encrypting to the end of sending, and for unsent
	unsent  []byte

	recordsMu sync.Mutex
	records   []byte // crypto/tls also writes from inside Read
}

// Detach implements [Detacher].
func (t *TLS) Detach() (conn net.Conn, input []byte, err error) {
	conn, ciphertext, err := t.Transport.(Detacher).Detach()
	if err != nil {
		return nil, nil, err
	}
	c := &detachedTLS{tls: &TLS{conn: t.conn, wire: t.wire}, unsent: t.unsent}
	c.Conn = conn
	t.wire.input, t.wire.direct = ciphertext, detachedWire{c}
	c.sendSoon()
	return c, nil, nil
}

// ConnectionState returns the details of the handshake.
func (c *detachedTLS) ConnectionState() tls.ConnectionState { return c.tls.State() }

func (c *detachedTLS) Read(p []byte) (int, error) { return c.readFirst(p, c.tls.conn.Read) }

func (c *detachedTLS) Write(p []byte) (n int, err error) {
	c.writers.Add(1)
	c.sending.Lock()
	err = c.send()
	for err == nil && n < len(p) {
		piece := p[n:min(len(p), n+tlsBatch)]
		_, err = c.tls.conn.Write(piece)
		if err == nil {
			n += len(piece)
			err = c.send()
		}
	}
	c.sending.Unlock()
	c.writers.Add(-1)
	if err == nil {
		c.sendSoon() // a reply of crypto/tls that came too late for this Write
	}
	return n, err
}

// send writes the records that are waiting. It needs the lock.
func (c *detachedTLS) send() error {
	if c.gone.Load() {
		return c.opError("write", net.ErrClosed)
	}
	if d := c.deadline.Load(); d != nil && !d.IsZero() && !time.Now().Before(*d) {
		return c.opError("write", os.ErrDeadlineExceeded)
	}
	return c.sendRegardless()
}

func (c *detachedTLS) sendRegardless() error {
	c.recordsMu.Lock()
	if len(c.unsent) == 0 {
		c.unsent, c.records = c.records, c.unsent
	} else {
		c.unsent, c.records = append(c.unsent, c.records...), c.records[:0]
	}
	c.recordsMu.Unlock()
	if len(c.unsent) == 0 {
		return nil
	}
	n, err := c.Conn.Write(c.unsent)
	c.unsent = c.unsent[:copy(c.unsent, c.unsent[n:])]
	return err
}

// sendSoon sees to the records for which no Write may come.
func (c *detachedTLS) sendSoon() {
	locked := c.sending.TryLock()
	if !locked {
		return
	}
	c.recordsMu.Lock()
	waiting := len(c.unsent)+len(c.records) > 0
	c.recordsMu.Unlock()
	if !waiting {
		c.sending.Unlock()
		return
	}
	go func() {
		defer c.sending.Unlock()
		_ = c.send() // the next Write meets a lasting failure again
	}()
}

func (c *detachedTLS) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *detachedTLS) SetWriteDeadline(t time.Time) error {
	c.deadline.Store(&t)
	defer c.sendSoon()
	return c.Conn.SetWriteDeadline(t)
}

func (c *detachedTLS) CloseWrite() error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.gone.Load() {
		return c.opError("close", net.ErrClosed)
	}
	if err := cmp.Or(c.tls.conn.CloseWrite(), c.send()); err != nil {
		return err
	}
	if err := c.detached.CloseWrite(); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // close_notify says it
}

// Close sends no close_notify while a Write is under way, since it cuts that short.
func (c *detachedTLS) Close() error {
	wasGone := c.gone.Swap(true)
	if wasGone {
		return c.opError("close", net.ErrClosed)
	}
	if c.writers.Load() > 0 {
		return c.Conn.Close()
	}
	_ = c.Conn.SetWriteDeadline(time.Now().Add(closeNotifyWait)) // on failure the writes fail too
	c.sending.Lock()
	defer c.sending.Unlock()
	err := c.sendRegardless()
	if err == nil {
		_ = c.tls.conn.CloseWrite() // it only writes to memory
		_ = c.sendRegardless()      // peers commonly leave without waiting for it
	}
	return errors.Join(err, c.Conn.Close())
}

func (c *detachedTLS) adopt() (Connection, error) {
	locked := c.sending.TryLock()
	if !locked {
		return Connection{}, errors.New("the connection is being written")
	}
	defer c.sending.Unlock()
	input := c.input
	c.input = nil
	taken, err := c.detached.adopt()
	if err != nil {
		c.input = input
		return taken, err
	}
	t := c.tls
	t.Transport, t.buffers, t.adopted = taken.Other, new(TLSBuffers), true
	if taken.Other == nil {
		t.Transport = new(taken.FD)
	}
	t.unsent = slices.Concat(c.unsent, c.records)
	t.wire.input, t.wire.direct = slices.Concat(t.wire.input, taken.Input), nil
	taken.Other, taken.Input = t, input
	return taken, nil
}

// detachedWire is what the tls.Conn of a detachedTLS reads and writes.
type detachedWire struct{ c *detachedTLS }

func (w detachedWire) Read(p []byte) (int, error) { return w.c.Conn.Read(p) }

func (w detachedWire) Write(p []byte) (int, error) {
	c := w.c
	c.recordsMu.Lock()
	flooded := len(c.records) > tlsReplyMax
	if !flooded {
		c.records = append(c.records, p...)
	}
	c.recordsMu.Unlock()
	if flooded {
		return 0, ErrFlooded
	}
	c.sendSoon()
	return len(p), nil
}

// adoptable is a connection that was once a transport.
type adoptable interface{ adopt() (Connection, error) }

// CanDetach reports whether t is a Detacher with a connection to give.
func CanDetach(t Transport) bool {
	if outer, ok := t.(*TLS); ok {
		return CanDetach(outer.Transport)
	}
	_, ok := t.(Detacher)
	return ok && t.Kind() != Pipe
}
