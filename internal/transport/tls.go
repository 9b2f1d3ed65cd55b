package transport

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"slices"
)

const (
	tlsRecord   = 17 << 10 // with room for its overhead
	tlsBatch    = 64 << 10 // the plaintext that goes into one write of the transport beneath
	tlsWriteMax = 1 << 20  // and into one Write, which keeps a fast peer from holding the loop
	tlsReplyMax = 1 << 20  // of ciphertext waiting to be sent
)

// ErrFlooded reports a peer that keeps sending messages which crypto/tls answers by
// itself, and does not read the answers.
var ErrFlooded = errors.New("the peer does not read the TLS replies that it asks for")

// LateReset is the error of a read from a peer that left with everything but our
// close_notify, as TLS peers commonly do. To a closing stream it is no failure.
type LateReset struct{ error }

// Unwrap returns the system's error.
func (e LateReset) Unwrap() error { return e.error }

// TLSBuffers is the scratch space that the TLS transports of one loop share. The zero
// value is ready.
type TLSBuffers struct {
	in, out []byte
	vec     [1][]byte
}

// TLS is crypto/tls around another transport, run without a goroutine. Plaintext counts
// as written once the transport beneath has all of its records.
type TLS struct {
	Transport // beneath
	conn      *tls.Conn
	wire      *wire
	buffers   *TLSBuffers
	notifier  Notifier
	adopted   bool // so the transport beneath is new

	unsent    []byte // ciphertext that the transport beneath has not taken
	uncounted int    // the plaintext in it
	writeErr  error
	endSize   int // of close_notify, once it is on its way
}

// State returns the details of the handshake.
func (t *TLS) State() tls.ConnectionState { return t.conn.ConnectionState() }

// Start leaves out a transport beneath that carried the handshake.
func (t *TLS) Start(n Notifier) {
	t.notifier = n
	if t.adopted {
		t.Transport.Start(n)
	}
}

// Share replaces the transport's scratch space with that of a loop.
func (t *TLS) Share(buffers *TLSBuffers) { t.buffers = buffers }

// Want also sees to the records that crypto/tls sends by itself, for which no Write may come.
func (t *TLS) Want(events Events) Events {
	if events&Writable == 0 && t.uncounted == 0 && WouldBlock(t.push()) {
		events |= Writable
	}
	return t.Transport.Want(events)
}

// Read implements [Transport].
func (t *TLS) Read(scratch []byte) ([]byte, error) {
	// A record that began in an earlier read must fit too.
	size := max(len(scratch)-tlsRecord, tlsRecord)
	t.buffers.in = slices.Grow(t.buffers.in[:0], size)
	input, readErr := t.Transport.Read(t.buffers.in[:size])
	t.wire.ended = readErr == io.EOF //nolint:errorlint // bare
	plain, err := t.decrypt(scratch[:0], input)
	switch {
	case err != nil:
		return plain, err
	case Failed(readErr) && t.onlyEndLeft():
		return plain, LateReset{readErr}
	case Failed(readErr):
		return plain, readErr
	case len(plain) == 0:
		return nil, cmp.Or[error](readErr, ErrAgain)
	}
	return plain, nil
}

// decrypt appends the plaintext of all the records that input completes.
func (t *TLS) decrypt(plain, input []byte) (_ []byte, err error) {
	if len(t.wire.input) > 0 { // it came before the transport was handed over
		input = append(t.wire.input, input...)
	}
	t.wire.input, t.wire.output = input, t.unsent
	for err == nil {
		plain = slices.Grow(plain, 1)
		var n int
		n, err = t.conn.Read(plain[len(plain):cap(plain)])
		plain = plain[:len(plain)+n]
	}
	// After close_notify there can only be replies that the peer no longer needs.
	if len(t.wire.output) > len(t.unsent) && t.endSize == 0 {
		t.unsent = t.wire.output
		_ = t.push() // an alert must leave before the stream is aborted
		t.notifier.Notify(Writable)
	}
	t.wire.input, t.wire.output = nil, nil
	switch {
	case !errors.Is(err, errStarved):
		return plain, err
	case len(t.unsent) > tlsReplyMax:
		return plain, ErrFlooded
	}
	return plain, nil
}

// Write implements [Transport].
func (t *TLS) Write(vec [][]byte) (n int, err error) {
	for {
		if err := t.push(); err != nil {
			return n, err
		}
		n += t.uncounted
		t.uncounted = 0
		if n >= tlsWriteMax {
			return n, nil
		}
		if err := t.encrypt(vec, n); err != nil || t.uncounted == 0 {
			return n, err
		}
	}
}

// encrypt sends the next batch of vec, after its first skip bytes.
func (t *TLS) encrypt(vec [][]byte, skip int) error {
	return t.sendRecords(func() error {
		for _, p := range vec {
			skipped := min(skip, len(p))
			skip -= skipped
			p = p[skipped:min(len(p), skipped+tlsBatch-t.uncounted)]
			if len(p) == 0 {
				continue
			}
			if _, err := t.conn.Write(p); err != nil {
				return err
			}
			t.uncounted += len(p)
		}
		return nil
	})
}

// sendRecords sends what produce makes crypto/tls write. Nothing may be unsent before.
func (t *TLS) sendRecords(produce func() error) error {
	t.wire.output = t.buffers.out[:0]
	err := produce()
	t.buffers.out, t.wire.output = t.wire.output, nil
	if err != nil {
		return err
	}
	t.unsent = t.buffers.out
	err = t.push()
	t.unsent = slices.Clone(t.unsent) // only a slow peer costs memory of its own
	return err
}

// push offers the unsent ciphertext, and returns nil once there is none.
func (t *TLS) push() error {
	if len(t.unsent) == 0 {
		t.unsent = nil
		return t.writeErr
	}
	t.buffers.vec[0] = t.unsent
	n, err := t.Transport.Write(t.buffers.vec[:])
	t.buffers.vec[0] = nil
	t.unsent = t.unsent[n:]
	if Failed(err) {
		t.writeErr = err
	} else if len(t.unsent) > 0 {
		return cmp.Or[error](err, ErrAgain)
	}
	t.unsent = nil
	return t.writeErr
}

// CloseWrite sends close_notify, by which the peer tells the end from a cut.
func (t *TLS) CloseWrite() error {
	err := t.push()
	if err == nil && t.endSize == 0 {
		err = t.sendRecords(func() error {
			err := t.conn.CloseWrite()
			t.endSize = len(t.wire.output)
			return err
		})
	}
	switch {
	case err == nil:
		if err := t.Transport.CloseWrite(); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		return nil
	case !WouldBlock(err) && t.onlyEndLeft():
		return nil // if the input was cut short as well, Read says so
	}
	return err
}

// Outstanding leaves out close_notify, which is not the application's.
func (t *TLS) Outstanding(stage Stage) int {
	n := t.Transport.Outstanding(stage)
	if t.writeErr == nil {
		n -= max(t.endSize-len(t.unsent), 0)
	}
	return max(n, 0)
}

// Err implements [Transport].
func (t *TLS) Err() error {
	if err := t.Transport.Err(); err != nil && !t.onlyEndLeft() {
		return err
	}
	return nil
}

// Finish implements [Finisher].
func (t *TLS) Finish() {
	if f, ok := t.Transport.(Finisher); ok {
		f.Finish()
	}
}

// Collect implements [Collector].
func (t *TLS) Collect() (n int) {
	if c, ok := t.Transport.(Collector); ok && t.uncounted > 0 {
		t.unsent = t.unsent[c.Collect():]
		if len(t.unsent) == 0 && t.writeErr == nil {
			n, t.uncounted = t.uncounted, 0
		}
	}
	return n
}

// SetHandshaking implements [HandshakeCarrier].
func (t *TLS) SetHandshaking(on bool) {
	if c, ok := t.Transport.(HandshakeCarrier); ok {
		c.SetHandshaking(on)
	}
}

func (t *TLS) onlyEndLeft() bool { return t.endSize > 0 && t.Outstanding(Undelivered) == 0 }
