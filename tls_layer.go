package evloop

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/evloop/evloop/internal/buffer"
)

const tlsRecordSize = 16 << 10

// tlsLayer runs an established tls.Conn on the loop, between a stream's users and its
// socket. The stream's queue holds ciphertext, so flushing, back-pressure and closing
// work as they do without TLS.
type tlsLayer struct {
	conn     *tls.Conn
	wire     tlsWire
	gathered *buffer.Block // small writes, which share a record
	farewell int           // the size of close_notify, once it is queued
}

// tlsWire is what the tls.Conn takes for its connection: the real one during the
// handshake, and the stream from then on.
type tlsWire struct {
	net.Conn
	stream *Stream
	input  []byte
}

// errStarved is temporary, and crypto/tls keeps a partial record across such errors
// and can be called again. That is what spares each connection a goroutine.
var errStarved net.Error = starvedError{}

type starvedError struct{}

func (starvedError) Error() string   { return "evloop: no TLS input yet" }
func (starvedError) Timeout() bool   { return true }
func (starvedError) Temporary() bool { return true }

func (w *tlsWire) Read(p []byte) (int, error) {
	switch {
	case w.stream == nil:
		return w.Conn.Read(p)
	case len(w.input) > 0:
		n := copy(p, w.input)
		w.input = w.input[n:]
		return n, nil
	case w.stream.is(sawEnd):
		return 0, io.EOF
	}
	return 0, errStarved
}

func (w *tlsWire) Write(p []byte) (int, error) {
	s := w.stream
	if s == nil {
		return w.Conn.Write(p)
	}
	// After the farewell there can only be replies that the peer no longer needs.
	if !s.is(writeShut) {
		s.state |= hasWritten
		s.queue(p)
		s.gather()
	}
	return len(p), nil
}

// SetWriteDeadline is called by crypto/tls around close_notify, which cannot block here.
func (w *tlsWire) SetWriteDeadline(time.Time) error { return nil }

// attach moves the layer onto s, with any records that came in behind the handshake.
func (t *tlsLayer) attach(s *Stream) {
	t.wire.stream = s
	s.state |= isTLS
	s.in = s.loop.streams.blocks.Append(nil, t.decrypt(nil))
}

// decrypt returns the plaintext of all the records that input completes, valid until
// the loop's next decryption. An alert or a fault ends the stream's input.
func (t *tlsLayer) decrypt(input []byte) []byte {
	s := t.wire.stream
	shared := &s.loop.streams
	t.wire.input = input
	plain, queued := shared.plain[:0], s.out.Len()
	var err error
	for err == nil {
		plain = slices.Grow(plain, tlsRecordSize)
		var n int
		n, err = t.conn.Read(plain[len(plain):cap(plain)])
		plain = plain[:len(plain)+n]
	}
	shared.plain, t.wire.input = plain, nil
	switch {
	case errors.Is(err, errStarved):
		// crypto/tls answers some messages by itself, and a peer can send them without reading.
		if s.out.Len() > queued && !s.hasRoom(0) {
			s.state |= sawEnd
			s.more.readErr = ErrBufferFull
		}
	case err == io.EOF: //nolint:errorlint // a cut record gives io.ErrUnexpectedEOF
		s.state |= sawEnd
	default:
		s.state |= sawEnd
		s.more.readErr = err
	}
	return plain
}

// write encrypts p, at once if it is large.
func (t *tlsLayer) write(p []byte) {
	s := t.wire.stream
	shared := &s.loop.streams
	if len(t.gathered.Bytes())+len(p) < min(tlsRecordSize, s.loop.opts.HighWater) {
		t.gathered = shared.blocks.Append(t.gathered, p)
		shared.backlog.Add(int64(len(p)))
		s.gather()
		return
	}
	t.seal()
	for piece := range slices.Chunk(p, gatherSize) {
		if t.encrypt(piece); s.closed {
			return
		}
		s.flushNow()
	}
}

// seal encrypts the gathered writes.
func (t *tlsLayer) seal() {
	if t.gathered != nil {
		b := t.takeGathered()
		t.encrypt(b.Bytes())
		t.wire.stream.loop.streams.blocks.Free(b)
	}
}

func (t *tlsLayer) takeGathered() *buffer.Block {
	b := t.gathered
	t.gathered = nil
	t.wire.stream.loop.streams.backlog.Add(-int64(len(b.Bytes())))
	return b
}

func (t *tlsLayer) encrypt(p []byte) {
	if _, err := t.conn.Write(p); err != nil {
		t.wire.stream.abort(err)
	}
}

// sayFarewell queues close_notify, by which the peer tells the end from a cut.
func (t *tlsLayer) sayFarewell() {
	t.seal()
	s := t.wire.stream
	before := s.out.Len()
	_ = t.conn.CloseWrite() // the wire takes everything
	t.farewell = s.out.Len() - before
}

// onlyFarewellLeft reports whether the peer has had everything but close_notify.
func (t *tlsLayer) onlyFarewellLeft() bool {
	s := t.wire.stream
	return t.farewell > 0 && s.out.Len()+s.unacked() <= t.farewell+1 // the end counts as a byte
}
