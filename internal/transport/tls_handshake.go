package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"time"
)

// HandshakeConfig describes one side of a TLS handshake.
type HandshakeConfig struct {
	TLS           *tls.Config
	Client        bool
	Local, Remote net.Addr
	Buffers       *TLSBuffers
	Slots         *Slots
	// FixedRecords keeps the sizes of later records from depending on the handshake's length.
	FixedRecords bool
	// Catch calls fn and then after, with an error if fn panicked or called Goexit.
	Catch func(fn func(), after func(error))
}

// A Handshake alternates between Advance, on the loop, which moves bytes, and Compute,
// off the loop, which runs crypto/tls and the configuration's callbacks. That package
// cannot suspend a handshake, so one that has begun keeps a goroutine for its stack.
type Handshake struct {
	config HandshakeConfig
	tls    *TLS
	ctx    context.Context
	cancel context.CancelFunc

	resume, parked chan struct{} // nil until the goroutine has been started
	hasSlot        bool
	ended          bool
	err            error
}

// NewHandshake prepares a handshake over t. Input is what has been read from t already.
func NewHandshake(ctx context.Context, t Transport, input []byte, config HandshakeConfig) *Handshake {
	h := &Handshake{config: config, tls: &TLS{Transport: t, buffers: config.Buffers}}
	if _, nested := t.(*TLS); nested {
		h.tls.buffers = new(TLSBuffers) // both layers use theirs at once
	}
	h.ctx, h.cancel = context.WithCancel(ctx)
	h.tls.wire = &wire{local: config.Local, remote: config.Remote, input: append([]byte(nil), input...), await: h.awaitInput}
	return h
}

// Advance moves what bytes it can. It returns an error, or the event to wait for before
// calling it again. With neither, Compute is next, unless the handshake is Done.
func (h *Handshake) Advance(scratch []byte) (wait Events, err error) {
	t := h.tls
	t.unsent = append(t.unsent, t.wire.output...)
	t.wire.output = nil
	t.SetHandshaking(true)
	err = t.push()
	t.SetHandshaking(false)
	switch {
	case h.err != nil:
		return 0, h.err // its alert has had its chance
	case WouldBlock(err):
		return Writable, err
	case h.ended:
		return 0, err
	case h.canCompute():
		return 0, nil
	}
	// Also after a failed write, since the peer's alert says more than that does.
	input, readErr := t.Transport.Read(scratch)
	t.wire.input = append(t.wire.input, input...)
	switch {
	case h.canCompute():
		return 0, nil
	case err == nil && !Failed(readErr):
		return Readable, readErr
	}
	return 0, cmp.Or(err, readErr)
}

// canCompute keeps a client that has not sent its first record from costing a goroutine.
func (h *Handshake) canCompute() bool {
	const header, typeHandshake = 5, 22
	input := h.tls.wire.input
	switch {
	case h.Begun():
		return len(input) > 0
	case h.config.Client:
		return true
	case len(input) < header:
		return false
	}
	size := header + int(binary.BigEndian.Uint16(input[3:]))
	return input[0] != typeHandshake || len(input) >= min(size, tlsRecord)
}

// Begun reports whether Compute has been called.
func (h *Handshake) Begun() bool { return h.resume != nil }

// Compute runs the handshake until it has ended or needs more input.
func (h *Handshake) Compute() {
	if h.resume == nil {
		h.resume, h.parked = make(chan struct{}), make(chan struct{})
		go h.run()
	} else {
		h.resume <- struct{}{}
	}
	<-h.parked
}

// Done reports whether the handshake has ended.
func (h *Handshake) Done() bool { return h.ended }

// Result returns the transport of a handshake that has succeeded, and what reading from
// it would give for the records that came in behind the handshake.
func (h *Handshake) Result(n Notifier) (t *TLS, input []byte, err error) {
	h.cancel()
	t = h.tls
	t.wire.await = nil
	t.Start(n)
	input, err = t.decrypt(nil, nil)
	return t, input, err
}

// Interrupt ends the context that the configuration's callbacks see. It may overlap with Compute.
func (h *Handshake) Interrupt() { h.cancel() }

// Abandon ends the goroutine, if there is one.
func (h *Handshake) Abandon() {
	h.cancel()
	if h.resume != nil && !h.ended {
		h.Compute()
	}
}

func (h *Handshake) run() {
	side := tls.Server
	if h.config.Client {
		side = tls.Client
	}
	h.config.Catch(func() {
		defer h.giveSlot()
		h.takeSlot()
		h.tls.conn = side(h.tls.wire, h.adapt(h.config.TLS))
		h.err = h.tls.conn.HandshakeContext(h.ctx)
	}, func(panicked error) {
		h.err, h.ended = cmp.Or(panicked, h.err), true
		close(h.parked)
	})
}

// awaitInput parks the goroutine until the next Compute.
func (h *Handshake) awaitInput() error {
	if h.ctx.Err() == nil {
		h.giveSlot()
		h.parked <- struct{}{}
		<-h.resume
		h.takeSlot()
	}
	return h.ctx.Err()
}

// wire is what a tls.Conn takes for its connection: two buffers.
type wire struct {
	input, output []byte
	ended         bool          // no input is to follow
	await         func() error  // during the handshake, waits for input
	direct        io.ReadWriter // once detached, what follows input and stands for output
	local, remote net.Addr
}

// errStarved is temporary, and crypto/tls keeps a partial record across such errors
// and can be called again. That is what spares each connection a goroutine.
var errStarved net.Error = starvedError{}

type starvedError struct{}

func (starvedError) Error() string   { return "no TLS input yet" }
func (starvedError) Timeout() bool   { return true }
func (starvedError) Temporary() bool { return true }

func (w *wire) Read(p []byte) (int, error) {
	for len(w.input) == 0 {
		switch {
		case w.direct != nil:
			return w.direct.Read(p)
		case w.ended:
			return 0, io.EOF
		case w.await == nil:
			return 0, errStarved
		}
		if err := w.await(); err != nil {
			return 0, err
		}
	}
	n := copy(p, w.input)
	w.input = w.input[n:]
	return n, nil
}

func (w *wire) Write(p []byte) (int, error) {
	if w.direct != nil {
		return w.direct.Write(p)
	}
	w.output = append(w.output, p...)
	return len(p), nil
}

func (w *wire) LocalAddr() net.Addr  { return w.local }
func (w *wire) RemoteAddr() net.Addr { return w.remote }

// The stream does the closing, and has the timeouts.

func (*wire) Close() error                     { return nil }
func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }
