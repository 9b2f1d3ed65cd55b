package soak

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type transport int

const (
	overTCP transport = iota
	overTLS
	overUnix
	transports
)

func (t transport) String() string { return [...]string{"TCP", "TLS", "Unix"}[t] }

func (t transport) network() string { return [...]string{"tcp", "tcp", "unix"}[t] }

type manner string

const (
	prompt    manner = "prompt"
	slow      manner = "slow"      // small writes, and late reads
	silent    manner = "silent"    // says who it is and no more, until the server gives up
	resetting manner = "resetting" // leaves half-way
)

const idSize = 8

// A conversation is one connection. The peer sends its id, by which the server finds
// the plan, and the payload if the service echoes. It must get the payload and the end.
type conversation struct {
	id            uint64
	over, backend transport
	manner        manner
	service       *service
	off           int
	payload       []byte

	peer struct {
		got               int
		readErr, writeErr error
		early             bool // it was over before anything could be cut off
	}
	server struct {
		seen, sabotaged, early bool
		read, written          int
		err                    error
	}
	serverClosed chan struct{}
	sidesDone    atomic.Int32
}

func (c *conversation) String() string {
	return fmt.Sprintf("%s peer of %s over %v (backend %v), %d bytes: peer %+v, server %+v; errors: %v; %v; %v",
		c.manner, c.service.name, c.over, c.backend, len(c.payload), c.peer, c.server, c.peer.readErr, c.peer.writeErr, c.server.err)
}

// bePeer holds one conversation after another. Peers use package net, so that the
// library is not its own witness.
func (r *round) bePeer(rng *rand.Rand) {
	connected := sync.OnceFunc(r.connected.Done)
	defer connected()
	for {
		c := r.plan(rng)
		raw := r.dial(c.over, r.addresses[c.over])
		if raw == nil {
			return
		}
		conn := r.secure(c, raw)
		connected()
		r.connected.Wait()
		// Idling keeps the rate of connections under 2,000 a second, which the ports last for.
		select {
		case <-time.After(upTo(rng, time.Duration(*conns)*time.Millisecond)):
		case <-r.over:
		}
		r.conversations.Store(c.id, c)
		r.converse(c, raw, conn, fork(rng))
		_ = raw.Close()
		c.peer.early = !r.cutting.Load()
		r.sideDone(c)
	}
}

func (r *round) plan(rng *rand.Rand) *conversation {
	c := &conversation{
		id: r.lastID.Add(1), over: transport(rng.IntN(int(transports))), backend: transport(rng.IntN(int(transports))),
		manner:  [...]manner{prompt, prompt, prompt, slow, slow, silent, resetting}[rng.IntN(7)],
		service: &services[rng.IntN(len(services))], serverClosed: make(chan struct{}),
	}
	bits := 19
	if rng.IntN(*conns) < 20 { // a few at a time are more than the kernel holds
		bits = 23
	}
	c.off, c.payload = r.payload(rng, bits)
	return c
}

func (r *round) dial(over transport, address string) net.Conn {
	r.dialling.RLock()
	defer r.dialling.RUnlock()
	for !r.isOver() {
		conn, err := net.DialTimeout(over.network(), address, patience)
		if over == overUnix && queueIsFull(err) {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		r.check("dial", err)
		return conn
	}
	return nil
}

func (r *round) secure(c *conversation, raw net.Conn) net.Conn {
	if c.over != overTLS {
		return raw
	}
	config := r.identity.Client()
	config.ServerName = "localhost"
	conn := tls.Client(raw, config)
	_ = conn.SetDeadline(time.Now().Add(patience))
	_ = conn.Handshake() // the first write repeats its error
	return conn
}

func (r *round) converse(c *conversation, raw, conn net.Conn, rng *rand.Rand) {
	_ = raw.SetDeadline(time.Now().Add(patience))
	if _, c.peer.writeErr = conn.Write(binary.BigEndian.AppendUint64(nil, c.id)); c.peer.writeErr != nil {
		return
	}
	if c.manner == silent {
		select {
		case <-c.serverClosed:
		case <-r.gone:
		}
		return
	}
	var writer sync.WaitGroup
	defer writer.Wait()
	writerRNG := fork(rng)
	writer.Go(func() { c.peer.writeErr = c.send(conn, writerRNG) })
	if c.peer.readErr = r.receive(c, conn, rng); c.manner == resetting {
		if tcp, ok := raw.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = raw.Close()
	}
}

func (c *conversation) send(conn net.Conn, rng *rand.Rand) error {
	for p := c.payload; len(p) > 0 && c.service.echoes; {
		n := 1 + rng.IntN(len(p))
		if c.manner == slow {
			n = 1 + rng.IntN(n)
			time.Sleep(upTo(rng, time.Millisecond))
		}
		if _, err := conn.Write(p[:n]); err != nil {
			return err
		}
		p = p[n:]
	}
	return closeWrite(conn)
}

func closeWrite(conn net.Conn) error {
	if tlsConn, ok := conn.(*tls.Conn); ok {
		// CloseWrite gives a busy server five seconds, whatever the deadline was.
		defer time.AfterFunc(time.Second, func() { _ = tlsConn.SetWriteDeadline(time.Now().Add(patience)) }).Stop()
	}
	return conn.(interface{ CloseWrite() error }).CloseWrite()
}

// receive returns nil only if a resetting peer has had enough.
func (r *round) receive(c *conversation, conn net.Conn, rng *rand.Rand) error {
	enough := len(c.payload) + 1
	switch c.manner {
	case resetting:
		enough = rng.IntN(enough)
	case slow:
		time.Sleep(upTo(rng, 50*time.Millisecond))
	}
	for buf := make([]byte, min(enough, 32<<10)); c.peer.got < enough; {
		n, err := conn.Read(buf)
		if !bytes.HasPrefix(c.payload[c.peer.got:], buf[:n]) {
			r.failf("a peer of %s over %v got wrong bytes after %d of %d", c.service.name, c.over, c.peer.got, len(c.payload))
			return errors.New("wrong bytes")
		}
		if c.peer.got += n; err != nil {
			return err
		}
		if c.manner == slow && rng.IntN(8) == 0 {
			time.Sleep(upTo(rng, time.Millisecond))
		}
	}
	return nil
}

func (r *round) sideDone(c *conversation) {
	if c.sidesDone.Add(1) == 2 {
		r.judge(c)
	}
}

// judge compares what the two sides saw.
func (r *round) judge(c *conversation) {
	r.conversations.Delete(c.id)
	peer, server := &c.peer, &c.server
	polite := c.manner == prompt || c.manner == slow
	sawEnd := errors.Is(peer.readErr, io.EOF) && peer.writeErr == nil // a reset is told only once, perhaps to the writer
	undisturbed := !server.sabotaged
	switch {
	case errors.Is(peer.readErr, os.ErrDeadlineExceeded) || errors.Is(peer.writeErr, os.ErrDeadlineExceeded):
		r.failf("a peer was left waiting: %v", c)
	case polite && undisturbed && peer.early && (!sawEnd || peer.got != len(c.payload)):
		r.failf("a conversation failed for no reason: %v", c)
	case polite && undisturbed && server.early && server.err != nil:
		r.failf("a stream failed for no reason: %v", c)
	case polite && server.seen && server.err == nil && peer.got != server.written:
		r.failf("an orderly close did not deliver what was written: %v", c)
	case sawEnd && c.over != overUnix && peer.got < server.written:
		r.failf("dropped bytes looked like the end: %v", c)
	case c.manner == silent && undisturbed && server.early && !errors.Is(server.err, os.ErrDeadlineExceeded):
		r.failf("a silent peer did not time out: %v", c)
	}
	r.count("bytes checked by peers", peer.got)
	if sawEnd && peer.got == len(c.payload) {
		r.count("whole conversations with "+c.service.name, 1)
	} else {
		r.count("cut conversations with "+string(c.manner)+" peers", 1)
	}
}

// queueIsFull reports whether a Unix listener has too many clients waiting.
func queueIsFull(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || runtime.GOOS == "darwin" && errors.Is(err, syscall.ECONNREFUSED)
}
