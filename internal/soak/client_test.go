package soak

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"
)

// errWrong marks what not even a connection that is cut off may show.
var errWrong = errors.New("wrong")

// A protocol is a server on the round's loop, and what its clients do with a connection.
type protocol struct {
	name      string
	addresses [transports]string
	talk      func(*client) error
}

// A client is one connection to a protocol's server. Like a peer, it uses package net.
type client struct {
	*round
	rng  *rand.Rand // hides the loop's
	over transport
	raw  net.Conn
	conn net.Conn // raw, or TLS over it
	in   *bufio.Reader
}

// startClients gives each protocol clients. They dial before the round can end, so one
// that runs out of work holds a whole conversation in every protocol.
func (r *round) startClients(protocols []protocol, rng *rand.Rand, clients *sync.WaitGroup) {
	for _, p := range protocols {
		for range 2 + *conns/250 {
			rng := fork(rng)
			r.connected.Add(1)
			clients.Go(func() { r.beClient(p, rng) })
		}
	}
}

func (r *round) beClient(p protocol, rng *rand.Rand) {
	connected := sync.OnceFunc(r.connected.Done)
	defer connected()
	for !r.Failed() {
		c := &client{round: r, rng: rng, over: transport(rng.IntN(int(transports)))}
		c.raw = r.dial(c.over, p.addresses[c.over])
		if c.raw == nil {
			return
		}
		connected()
		_ = c.raw.SetDeadline(time.Now().Add(patience))
		c.conn, c.in = c.raw, bufio.NewReader(c.raw)
		if c.over == overTLS {
			c.startTLS()
		}
		err := p.talk(c)
		_ = c.raw.Close()
		switch {
		case err == nil:
			r.count("whole conversations in "+p.name, 1)
		case !r.cutting.Load() || errors.Is(err, errWrong) || errors.Is(err, os.ErrDeadlineExceeded):
			r.failf("a client of %s over %v: %v", p.name, c.over, err)
		}
		time.Sleep(upTo(rng, 10*time.Millisecond+time.Duration(*conns)*20*time.Microsecond))
	}
}

func (c *client) startTLS() {
	config := c.identity.Client()
	config.ServerName = "localhost"
	c.conn = tls.Client(c.raw, config)
	c.in = bufio.NewReader(c.conn)
}

// exchange sends p in random pieces while receive runs, so nothing waits for its reply.
func (c *client) exchange(p []byte, halfClose bool, receive func() error) error {
	sent, rng := make(chan error, 1), fork(c.rng)
	go func() {
		err := writeInPieces(c.conn, p, rng, func() {})
		if err == nil && halfClose {
			err = closeWrite(c.conn)
		}
		sent <- err
	}()
	err := receive()
	if err != nil {
		_ = c.raw.Close() // it frees the writer
	}
	return errors.Join(err, <-sent)
}

// leave goes without a word, and sometimes with a reset.
func (c *client) leave() {
	if tcp, ok := c.raw.(*net.TCPConn); ok && c.rng.IntN(2) == 0 {
		_ = tcp.SetLinger(0)
	}
	_ = c.raw.Close()
	c.count("clients that left", 1)
}

func writeInPieces(w io.Writer, p []byte, rng *rand.Rand, between func()) error {
	for len(p) > 0 {
		n := min(len(p), 1+rng.IntN(1<<rng.IntN(21)))
		if _, err := w.Write(p[:n]); err != nil {
			return err
		}
		p = p[n:]
		between()
	}
	return nil
}

// expect reads exactly want.
func (r *round) expect(from io.Reader, want []byte) error {
	buf := make([]byte, min(len(want), 32<<10))
	for got := 0; got < len(want); {
		n, err := from.Read(buf[:min(len(buf), len(want)-got)])
		if !bytes.HasPrefix(want[got:], buf[:n]) {
			return fmt.Errorf("%w bytes after %d of %d", errWrong, got, len(want))
		}
		got += n
		if err != nil && (got < len(want) || !errors.Is(err, io.EOF)) {
			return fmt.Errorf("after %d bytes of %d: %w", got, len(want), err)
		}
	}
	r.count("bytes checked in protocols", len(want))
	return nil
}

func expectEnd(from io.Reader) error {
	n, err := io.Copy(io.Discard, from)
	if n > 0 {
		return fmt.Errorf("%w: %d bytes too many", errWrong, n)
	}
	return err
}
