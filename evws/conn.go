package evws

import (
	"net"
	"strconv"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/deflate"
	"github.com/evloop/evloop/evws/internal/frame"
)

// Conn is a WebSocket. Use it on its loop only. It answers pings and the closing
// handshake by itself, and keeps the loop alive unless it is paused.
//
// A panic in one of its callbacks aborts it, and goes on like any callback's.
type Conn struct {
	stream    *evloop.Stream
	group     *group
	onMessage func(Kind, []byte)
	onClose   func(error)
	reader    frame.Reader
	more      *connExtras // see extras
	next      *Conn       // in its batch

	sent   int32 // bytes written since the last ping or close frame, as far as it can count
	state  state
	paused bool

	// Only conn_ping.go writes these.
	hearing  hearing
	patience uint8 // checks that the peer may still fail
}

// connExtras is the state that most connections need only to close.
type connExtras struct {
	window     *deflate.Window
	early      []earlyMessage
	earlyBytes int

	ahead   int64       // undelivered bytes before the last ping or close frame
	status  *CloseError // nil while it is open
	timer   *evloop.Timer
	flushed bool // the kernel has taken all that came before the answer to a close frame
	refused bool // a message was sent too late
}

type state uint8

const (
	stateOpen     state = iota
	stateDraining       // the close frame is sent, and messages are delivered until its answer
	stateClosing        // the close frame is sent, and messages are discarded until its answer
	stateEnding         // the WebSocket is over, and the stream has yet to close
	stateClosed
)

// Kind says whether a message is text or binary.
type Kind uint8

// The kinds of message.
const (
	Text   = Kind(frame.Text) // always valid UTF-8
	Binary = Kind(frame.Binary)
)

// open makes a connection of a stream whose handshake is over, and gives it to the
// application before any message is delivered.
func open(s *evloop.Stream, set settings, give func(*Conn)) {
	c := &Conn{stream: s}
	hubOf(s.Loop()).join(c, set)
	if set.compression.PeerKeepsContext {
		c.extras().window = new(deflate.Window)
	}
	if set.maxBacklog > 0 {
		s.SetMaxBacklog(set.maxBacklog)
	}
	s.SetThrottle(!set.client)
	s.OnData(c.receive)
	s.OnEnd(c.streamEnded)
	s.OnClose(c.streamClosed)
	s.Resume()
	c.guard(func() { give(c) })
}

// Loop returns the loop that the connection belongs to. Any goroutine may call it.
func (c *Conn) Loop() *evloop.Loop { return c.group.hub.loop }

// Subprotocol returns the subprotocol that was agreed, or "".
func (c *Conn) Subprotocol() string { return c.group.subprotocol }

// LocalAddr returns this end's address, also after closing.
func (c *Conn) LocalAddr() net.Addr { return c.stream.LocalAddr() }

// RemoteAddr returns the peer's address, also after closing.
func (c *Conn) RemoteAddr() net.Addr { return c.stream.RemoteAddr() }

// String returns "text" or "binary".
func (k Kind) String() string {
	switch k {
	case Text:
		return "text"
	case Binary:
		return "binary"
	}
	return "Kind(" + strconv.Itoa(int(k)) + ")"
}

func (c *Conn) extras() *connExtras {
	if c.more == nil {
		c.more = new(connExtras)
	}
	return c.more
}

// checkOwner panics, before any state is touched, if the caller is not on the loop.
// Any method of the stream makes that check.
func (c *Conn) checkOwner() {
	defer func() {
		if recover() != nil {
			panic("evws: a Conn was used from another goroutine while its loop is running; hand the call to Loop.Post")
		}
	}()
	c.stream.Buffered()
}

// guard runs the application's code outside the stream's own callbacks.
func (c *Conn) guard(fn func()) {
	returned := false
	defer func() {
		if !returned {
			c.Abort()
		}
	}()
	fn()
	returned = true
}

func require(ok bool, what string) {
	if !ok {
		panic("evws: nil " + what)
	}
}
