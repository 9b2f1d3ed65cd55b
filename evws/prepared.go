package evws

import (
	"sync"

	"github.com/evloop/evloop/evws/internal/frame"
)

// Prepared is a message that is checked, framed and compressed once, for
// [Conn.SendPrepared] on many connections. Any number of loops may share it.
type Prepared struct {
	kind    Kind
	plain   []byte // the frame that a server sends
	payload []byte // the end of plain

	// A small window rules out matches, and so needs a frame of its own.
	withMatches, withoutMatches compressedFrame
}

type compressedFrame struct {
	once  sync.Once
	bytes []byte
}

// Prepare returns a message with a copy of p. It fails for text that is not UTF-8.
// Any goroutine may call it.
func Prepare(kind Kind, p []byte) (*Prepared, error) {
	if err := checkMessage(kind, p); err != nil {
		return nil, err
	}
	plain := serverFrame(kind, false, p)
	return &Prepared{kind: kind, plain: plain, payload: plain[len(plain)-len(p):]}, nil
}

// SendPrepared is [Conn.Send] for a prepared message.
func (c *Conn) SendPrepared(m *Prepared) error {
	switch g := c.group; {
	case c.state == stateOpen && !g.client && !g.compression.Enabled():
		return c.write(m.plain)
	case c.state == stateOpen && !g.client:
		c.checkOwner()
		return c.write(m.compressedFor(g))
	}
	return c.Send(m.kind, m.payload) // a client masks each frame afresh
}

func (m *Prepared) compressedFor(g *group) []byte {
	f := &m.withMatches
	if !g.compression.AllowsMatches(len(m.payload)) {
		f = &m.withoutMatches
	}
	f.once.Do(func() {
		f.bytes = m.plain
		if compressed := g.hub.compressor.Compress(m.payload, g.compression, &g.hub.buffers); compressed != nil {
			f.bytes = serverFrame(m.kind, true, compressed.Bytes)
			g.hub.buffers.Free(compressed)
		}
	})
	return f.bytes
}

func serverFrame(kind Kind, compressed bool, p []byte) []byte {
	header := frame.Header{Opcode: frame.Opcode(kind), Final: true, Compressed: compressed, Length: int64(len(p))}
	return append(header.Append(make([]byte, 0, frame.MaxHeader+len(p))), p...)
}
