package evws

import (
	"bytes"
	"unicode/utf8"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/deflate"
	"github.com/evloop/evloop/evws/internal/frame"
)

// earlyMessage is one that came before OnMessage.
type earlyMessage struct {
	kind    Kind
	payload []byte
}

// earlyOverhead makes empty messages count towards the limit.
const earlyOverhead = 64

// OnMessage sets the function that gets each whole message. p is valid during the call
// only. Messages that come before there is one are kept for it while the connection is
// open, up to [Options.MaxMessage] in all.
func (c *Conn) OnMessage(fn func(kind Kind, p []byte)) {
	c.checkOwner()
	require(fn != nil, "callback for OnMessage")
	if c.state != stateClosed {
		c.onMessage = fn
		c.scheduleEarly()
	}
}

// Pause holds back messages, and the peer's closing with them, so that the peer soon
// has to stop sending. Pings never end a paused connection. One that has begun to close
// with [Conn.Close] cannot be paused.
func (c *Conn) Pause() {
	c.checkOwner()
	if c.delivers() {
		c.paused = true
		c.stream.Pause()
	}
}

// Resume undoes Pause.
func (c *Conn) Resume() {
	c.stream.Resume()
	if c.paused {
		c.paused = false
		c.noteInput()
		c.scheduleEarly()
	}
}

func (c *Conn) delivers() bool { return c.state <= stateDraining }

// receive is the stream's OnData. It takes one frame, so that what a callback queues
// runs before the next message, and Pause holds back the rest.
func (c *Conn) receive(p []byte) int {
	if c.state >= stateEnding {
		return len(p)
	}
	g := c.group
	n, m, violation := c.reader.Next(p, &g.rules)
	if violation != nil {
		c.refuse(violation)
		return len(p)
	}
	if m.Opcode == frame.Pong {
		c.notePong()
		return n
	}
	c.noteInput()
	switch m.Opcode {
	case frame.Continuation:
		g.hub.limitHeld(c)
	case frame.Ping:
		if c.state == stateOpen {
			_ = c.writeFrame(frame.Pong, false, m.Payload) // a failure arrives in streamClosed
		}
	case frame.Close:
		c.receiveClose(m.Payload)
	default:
		if m.Compressed {
			c.inflate(Kind(m.Opcode), m.Payload)
		} else {
			c.deliver(Kind(m.Opcode), m.Payload)
		}
		c.reader.Reset(g.rules.Buffers)
	}
	return n
}

func (c *Conn) inflate(kind Kind, payload []byte) {
	if !c.delivers() {
		return
	}
	var window *deflate.Window
	if c.more != nil {
		window = c.more.window
	}
	h := c.group.hub
	message, violation := h.inflater.Inflate(payload, c.group.maxMessage, window, &h.buffers)
	defer h.buffers.Free(message)
	switch {
	case violation != nil:
		c.refuse(violation)
	case kind == Text && !utf8.Valid(message.Bytes):
		c.refuse(frame.ErrUTF8)
	default:
		c.deliver(kind, message.Bytes)
	}
}

func (c *Conn) deliver(kind Kind, p []byte) {
	switch {
	case !c.delivers():
	case c.onMessage != nil:
		c.onMessage(kind, p)
	default:
		c.keepEarly(kind, p)
	}
}

// keepEarly lets reading go on, so that a connection that only sends still answers
// pings and sees the peer close.
func (c *Conn) keepEarly(kind Kind, p []byte) {
	x := c.extras()
	if len(p) > c.group.maxMessage-x.earlyBytes {
		c.fail(&CloseError{Code: StatusUnsupportedData, Reason: "messages are not being read", Err: evloop.ErrBufferFull})
		return
	}
	x.early = append(x.early, earlyMessage{kind, bytes.Clone(p)})
	x.earlyBytes += len(p) + earlyOverhead
}

func (c *Conn) hasEarly() bool {
	return c.more != nil && len(c.more.early) > 0 && c.onMessage != nil && c.delivers() && !c.paused
}

// scheduleEarly uses a tick, which runs before the stream can deliver anything newer.
func (c *Conn) scheduleEarly() {
	if c.hasEarly() {
		c.Loop().NextTick(func() { c.guard(c.deliverEarly) })
	}
}

func (c *Conn) deliverEarly() {
	for c.hasEarly() {
		m := c.more.early[0]
		c.more.early[0] = earlyMessage{}
		c.more.early = c.more.early[1:]
		c.onMessage(m.kind, m.payload)
	}
	if len(c.more.early) == 0 {
		c.more.early = nil
	}
}
