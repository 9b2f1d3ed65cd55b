package soak

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/evloop/evloop"
)

// A handOver is one listening socket that passes from loop to loop, as in a rolling
// restart. Every client must get the whole reply.
type handOver struct {
	*round
	socket *os.File
	addr   string
	secure bool
	reply  []byte
}

func (r *round) handOverUntilOver(rng *rand.Rand) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		r.check("ListenTCP", err)
		return
	}
	h := &handOver{round: r, addr: ln.Addr().String(), secure: rng.IntN(2) == 0}
	_, h.reply = r.payload(rng, 18)
	h.socket, err = ln.File()
	r.check("File", errors.Join(err, ln.Close()))
	defer h.socket.Close()

	stop := h.serve()
	var clients sync.WaitGroup
	for range 2 {
		rng := fork(rng)
		clients.Go(func() { h.beClient(rng) })
	}
	for !r.isOver() {
		time.Sleep(upTo(rng, 20*time.Millisecond))
		next := h.serve()
		if rng.IntN(4) == 0 {
			h.passToChild()
		}
		stop()
		stop = next
		r.count("hand-overs", 1)
	}
	clients.Wait()
	stop()
}

// serve starts a loop on the socket.
func (h *handOver) serve() (stop func()) {
	stop, err := h.tryServe()
	for isInjected(err) {
		stop, err = h.tryServe()
	}
	if err != nil {
		h.check("serving a socket that was handed over", err)
		return func() {}
	}
	return stop
}

func (h *handOver) tryServe() (stop func(), err error) {
	ln, err := net.FileListener(h.socket)
	if err != nil {
		return nil, err
	}
	l, err := evloop.New(&evloop.Options{Logger: slog.New(slog.DiscardHandler), HandshakeTimeout: patience, CloseTimeout: patience})
	if err != nil {
		return nil, errors.Join(err, ln.Close())
	}
	answer := func(s *evloop.Stream) {
		_, _ = s.Write(h.reply) // the client sees a failure
		_ = s.Close()
	}
	if h.secure {
		_, err = l.ServeTLS(ln, h.identity.Server(), answer)
	} else {
		_, err = l.Serve(ln, answer)
	}
	if err != nil {
		return nil, errors.Join(err, ln.Close(), l.Close())
	}
	ended := make(chan error)
	go func() { ended <- errors.Join(l.Run(context.Background()), l.Close()) }()
	return func() {
		l.Shutdown(patience)
		h.check("a loop that handed its socket over", <-ended)
	}, nil
}

// passToChild makes the socket blocking for every loop that has it, as a new process may.
func (h *handOver) passToChild() {
	cmd := exec.Command("true")
	cmd.ExtraFiles = []*os.File{h.socket}
	h.check("a child with the socket", cmd.Run())
}

func (h *handOver) beClient(rng *rand.Rand) {
	for !h.isOver() {
		time.Sleep(upTo(rng, 10*time.Millisecond))
		got, err := h.fetch()
		if err != nil || !bytes.Equal(got, h.reply) {
			h.failf("a client got %d of %d bytes during a hand-over (TLS: %v): %v", len(got), len(h.reply), h.secure, err)
			return
		}
		h.count("clients served during hand-overs", 1)
	}
}

func (h *handOver) fetch() ([]byte, error) {
	conn, err := net.DialTimeout("tcp", h.addr, patience)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if !h.secure {
		return io.ReadAll(conn)
	}
	config := h.identity.Client()
	config.ServerName = "localhost"
	return io.ReadAll(tls.Client(conn, config))
}
