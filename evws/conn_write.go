package evws

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/frame"
)

const (
	// joinSize is the most that is cheaper to copy behind its header than to write apart.
	joinSize = 512
	// maskSize is how much of a client's payload is masked at a time.
	maskSize = 64 << 10
)

var errNotUTF8 = errors.New("evws: a text message must be UTF-8")

// Send queues a message, and never blocks. The caller may reuse p at once. Small
// messages are gathered, and leave in one system call by the end of the tick.
//
// Text that is not UTF-8 is an error, and leaves the connection as it was. Once the
// connection is closing the error is [evloop.ErrClosed]. If the peer is more than
// [Options.MaxBacklog] behind, it is aborted and the error is [evloop.ErrBufferFull].
func (c *Conn) Send(kind Kind, p []byte) error {
	c.checkOwner()
	if c.state != stateOpen {
		return c.refuseSend()
	}
	if err := checkMessage(kind, p); err != nil {
		return err
	}
	return c.send(kind, p)
}

// Buffered returns how many bytes of the messages sent the kernel has not yet taken.
func (c *Conn) Buffered() int { return c.stream.Buffered() }

// Flush calls done once the messages sent so far have reached the kernel, or with the
// reason why they never will. A producer sends a batch and goes on from done.
func (c *Conn) Flush(done func(error)) {
	if done == nil {
		return
	}
	c.stream.Flush(func(err error) {
		if err == nil && c.more != nil && c.more.refused {
			err = evloop.ErrClosed
		}
		done(err)
	})
}

func checkMessage(kind Kind, p []byte) error {
	switch {
	case kind == Text && !utf8.Valid(p):
		return errNotUTF8
	case kind != Text && kind != Binary:
		return fmt.Errorf("evws: a message is Text or Binary, not %v", kind)
	}
	return nil
}

// refuseSend is for Flush to report, so that a producer that ignores Send's error still stops.
func (c *Conn) refuseSend() error {
	c.extras().refused = true
	return evloop.ErrClosed
}

func (c *Conn) send(kind Kind, p []byte) error {
	if g := c.group; g.compression.Enabled() {
		if compressed := g.hub.compressor.Compress(p, g.compression, &g.hub.buffers); compressed != nil {
			defer g.hub.buffers.Free(compressed)
			return c.writeFrame(frame.Opcode(kind), true, compressed.Bytes)
		}
	}
	return c.writeFrame(frame.Opcode(kind), false, p)
}

func (c *Conn) writeFrame(op frame.Opcode, compressed bool, p []byte) error {
	h := c.group.hub
	header := frame.Header{Opcode: op, Final: true, Compressed: compressed, Length: int64(len(p))}
	if c.group.client {
		return c.writeMasked(header, p)
	}
	h.scratch = header.Append(h.scratch[:0])
	if len(p) <= joinSize {
		h.scratch = append(h.scratch, p...)
		return c.write(h.scratch)
	}
	if err := c.write(h.scratch); err != nil {
		return err
	}
	return c.write(p)
}

func (c *Conn) writeMasked(header frame.Header, p []byte) error {
	h := c.group.hub
	header.Masked, header.Key = true, h.newKey()
	h.scratch = header.Append(h.scratch[:0])
	for key := header.Key; ; h.scratch = h.scratch[:0] {
		start, n := len(h.scratch), min(len(p), maskSize)
		h.scratch, p = append(h.scratch, p[:n]...), p[n:]
		key = key.Mask(h.scratch[start:])
		if err := c.write(h.scratch); err != nil || len(p) == 0 {
			return err
		}
	}
}

// write never leaves half a frame on a stream that goes on: one that refuses bytes is closing.
func (c *Conn) write(p []byte) error {
	n, err := c.stream.Write(p)
	c.sent = int32(min(int64(c.sent)+int64(n), math.MaxInt32))
	return err
}
