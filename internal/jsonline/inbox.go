package jsonline

import (
	"errors"
	"net"

	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

// maxHeldSockets is how many may wait for their messages to be taken. More are refused.
const maxHeldSockets = 128

// ErrNoSocket reports that a message has no socket of the kind that was asked for.
var ErrNoSocket = errors.New("evloop: the message has no such socket")

// A Channel is the connection that an Inbox is fed from.
type Channel interface {
	// TakeDescriptor is transport.Passer's Take.
	TakeDescriptor() transport.Passed
	// Reply sends a line now, ahead of any messages that are waiting for an answer.
	Reply(line []byte)
	// Answered is told of an Ack or a Nack.
	Answered(answer Command)
	// Dropped is told of a socket that was closed unused.
	Dropped()
}

// Inbox is the receiving side of the protocol. It holds messages and their sockets until
// they are taken, and answers Node's own. A socket is acknowledged only once its fate is
// known, so that its sender still has it if nobody here wants it.
type Inbox struct {
	channel Channel
	decoder Decoder
	census  census
	held    queue.FIFO[parcel]
	current parcel // of the message that Next returned last
	closed  bool
}

type parcel struct {
	socket    transport.Passed
	kind, key string
	message   uint64 // how many came before its own
}

// NewInbox returns an inbox for what comes on channel.
func NewInbox(channel Channel) *Inbox { return &Inbox{channel: channel} }

// Feed is [Decoder.Feed].
func (in *Inbox) Feed(p []byte, limit int) error {
	err := in.decoder.Feed(p, limit, in.obey)
	if in.closed {
		in.decoder.Discard()
	}
	if !in.Unfinished() {
		if stray := in.channel.TakeDescriptor(); stray != nil {
			stray.Close()
		}
	}
	return err
}

// Next is [Decoder.Next]. It closes the socket of the message before, unless that was taken.
func (in *Inbox) Next() []byte {
	in.DropSocket()
	number := in.decoder.taken
	for p := range in.held.All() {
		if p.message == number {
			in.current = p
		}
		break
	}
	if in.current.socket != nil {
		in.held.Pop()
	}
	return in.decoder.Next()
}

// HasSocket reports whether the latest message has a socket that is yet to be taken or dropped.
func (in *Inbox) HasSocket() bool { return in.current.socket != nil }

// TakeConnection takes the socket of the latest message. Call closed once it has been closed.
func (in *Inbox) TakeConnection() (conn transport.Connection, closed func(), err error) {
	p := in.current
	if p.kind != Socket {
		return conn, nil, ErrNoSocket
	}
	conn, err = p.socket.Connection()
	in.settle(err == nil)
	return conn, func() { in.reply(in.census.closed(p.key)) }, err
}

// TakeListener takes the listening socket of the latest message.
func (in *Inbox) TakeListener() (net.Listener, error) {
	if in.current.kind != Server {
		return nil, ErrNoSocket
	}
	ln, err := in.current.socket.Listener()
	in.settle(err == nil)
	return ln, err
}

// DropSocket closes the socket of the latest message, unless it was taken.
func (in *Inbox) DropSocket() {
	if socket := in.current.socket; socket != nil {
		in.settle(false)
		socket.Close()
		in.channel.Dropped()
	}
}

// DropHeldSockets closes the sockets of the messages that have not been taken.
func (in *Inbox) DropHeldSockets() {
	latest := in.current
	for in.held.Len() > 0 {
		in.current = in.held.Pop()
		in.DropSocket()
	}
	in.current = latest
}

// Close drops the messages not yet taken. Feed then drops any others, and refuses sockets.
func (in *Inbox) Close() {
	in.closed = true
	in.decoder.Discard()
	in.DropHeldSockets()
}

// Held is [Decoder.Held].
func (in *Inbox) Held() int { return in.decoder.Held() }

// Unfinished is [Decoder.Unfinished].
func (in *Inbox) Unfinished() bool { return in.decoder.Unfinished() }

func (in *Inbox) obey(c Command) (deliver bool) {
	switch c.Name {
	case Handle:
		return in.accept(c)
	case Ack, Nack:
		in.channel.Answered(c)
	default:
		in.reply(in.census.answer(c))
	}
	return false
}

// accept holds the socket of a Handle or answers at once, and reports whether to deliver its message.
func (in *Inbox) accept(c Command) bool {
	socket := in.channel.TakeDescriptor()
	usable := c.Message != nil && (c.Type == Socket || c.Type == Server)
	refused := in.closed || usable && (socket == nil || in.held.Len() >= maxHeldSockets)
	switch {
	case usable && !refused:
		in.held.Push(parcel{socket: socket, kind: c.Type, key: c.Key, message: in.decoder.added})
		in.census.opened(c.Key)
	case socket != nil:
		socket.Close()
	}
	if refused {
		in.reply(Command{Name: Nack}.Line())
		return false
	}
	if !usable { // a refusal would only make Node send it again, and then drop the message
		in.channel.Dropped()
		in.reply(Command{Name: Ack, Declined: true}.Line())
	}
	return true
}

// settle tells the sender what has become of the latest message's socket.
func (in *Inbox) settle(taken bool) {
	key := in.current.key
	in.current = parcel{}
	in.reply(Command{Name: Ack, Declined: !taken}.Line())
	if !taken {
		in.reply(in.census.closed(key))
	}
}

func (in *Inbox) reply(line []byte) {
	if line != nil {
		in.channel.Reply(line)
	}
}
