package evloop

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/child"
	"github.com/evloop/evloop/internal/jsonline"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

// ErrMalformedMessage reports that the peer of an [IPC] sent a line that is not JSON.
var ErrMalformedMessage = errors.New("evloop: malformed message")

// ErrNoParentIPC reports that the process was not started with a message channel, or
// that it has been taken.
var ErrNoParentIPC = child.ErrNoChannel

// ErrNoSocket reports that a message has no socket of the kind that was asked for.
var ErrNoSocket = jsonline.ErrNoSocket

var (
	errReservedMessage = errors.New(`evloop: Send: a "cmd" that starts with NODE_ is reserved, and would not be delivered`)
	errNotTaken        = errors.New("evloop: the peer did not take the socket")
	errPeerLeft        = fmt.Errorf("evloop: the peer left with a socket unanswered: %w", syscall.EPIPE)
)

// maxIdleEncoding is the most memory that a channel keeps between two Sends.
const maxIdleEncoding = 64 << 10

// IPC is a channel for JSON messages between a parent and its child, in Node's
// format, so either may be a Node process. The parent has it from [Loop.Fork] and the
// child from [Loop.ParentIPC]. It is active while it has a listener. A message can carry a
// connection or a listening socket.
//
// It closes when the peer disconnects or exits, after delivering every message that
// came before. The close callback gets [ErrMalformedMessage] for a line that is not
// JSON, [ErrBufferFull] for one longer than [Options.MaxInput], and
// [io.ErrUnexpectedEOF] for one that was cut short.
type IPC struct {
	handle
	stream    *Stream
	inbox     *jsonline.Inbox
	onMessage func(json.RawMessage)
	encoded   bytes.Buffer
	encoder   *json.Encoder

	// As in Node, nothing follows a socket until the peer has answered.
	sending     *transfer
	outbox      queue.List[outgoing]
	outboxBytes int
	waiting     keepAlive // while the outbox has something
	lost        error     // why messages in it were never sent

	scheduled    bool   // a delivery is in the pending queue, or running
	closing      bool   // no more messages are wanted
	disconnected bool   // the stream has closed
	cause        error  // why
	ended        func() // tells the process that it need not wait any longer
}

// outgoing is one of a message, a Flush and a message with a socket.
type outgoing struct {
	line     []byte
	flushed  func(error)
	transfer *transfer
}

// ParentIPC takes the channel to the parent that started this process with [Loop.Fork]
// or Node's child_process.fork, or returns [ErrNoParentIPC]. Call it once, early: it
// also keeps the channel's descriptor and variables from passing to further children.
func (l *Loop) ParentIPC() (*IPC, error) {
	l.checkOwner("Loop.ParentIPC")
	if l.sim != nil {
		return nil, errSimulated("ParentIPC")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	end, err := child.TakeChannel()
	if err != nil {
		return nil, err
	}
	return l.newIPC(end), nil
}

func (l *Loop) newIPC(end child.End) *IPC {
	c := &IPC{handle: l.newHandle(), stream: l.newStream(transport.FromChannel(end.FD), nil).bePatient(false)}
	c.inbox = jsonline.NewInbox((*ipcChannel)(c))
	c.encoder = json.NewEncoder(&c.encoded)
	c.encoder.SetEscapeHTML(false)
	c.stream.Unref()
	c.stream.OnClose(c.disconnect)
	c.stream.OnData(c.receive)
	return c
}

// OnMessage sets the function that gets each message, which is valid JSON and is valid
// during the call only. Messages that come before there is one are held for it, even
// if the peer has gone since, up to [Options.MaxInput] bytes.
func (c *IPC) OnMessage(fn func(message json.RawMessage)) {
	c.loop.checkOwner("IPC.OnMessage")
	require(fn != nil, "OnMessage", "callback")
	c.register()
	if !c.defunct() && !c.closing {
		c.onMessage = fn
		c.setActive(true)
		c.scheduleDelivery()
	}
}

// TakeStream returns the connection that came with the message which OnMessage's function is
// being given, or [ErrNoSocket]. A socket that is not taken during that call stays with a Go
// sender, whose done gets an error. One from Node is closed.
//
// Like an accepted stream, it is throttled. Give any input that the sender had read, and put
// in the message, to [Stream.Unread].
func (c *IPC) TakeStream() (*Stream, error) {
	c.loop.checkOwner("IPC.TakeStream")
	if !c.loop.isOpen() {
		return nil, ErrClosed
	}
	c.dropSocketIfMute()
	conn, closed, err := c.inbox.TakeConnection()
	if err != nil {
		return nil, takeError("TakeStream", err)
	}
	s := c.loop.newStream(conn, nil)
	s.SetThrottle(true)
	s.observe(closeObserver(closed))
	return s, nil
}

// TakeListener is [IPC.TakeStream] for a listening socket, to pass to [Loop.Serve] or
// [Loop.ServeTLS]. Closing it does not remove a Unix socket's path.
func (c *IPC) TakeListener() (net.Listener, error) {
	c.loop.checkOwner("IPC.TakeListener")
	c.dropSocketIfMute()
	ln, err := c.inbox.TakeListener()
	if err != nil {
		return nil, takeError("TakeListener", err)
	}
	return ln, nil
}

// dropSocketIfMute leaves the socket to its sender if this side has aborted the channel. The
// sender gets no answer, so it goes on using its copy.
func (c *IPC) dropSocketIfMute() {
	if err := c.stream.closeError(); err != nil && !isSystemError(err) {
		c.inbox.DropSocket()
	}
}

func takeError(where string, err error) error {
	if errors.Is(err, ErrNoSocket) {
		return err
	}
	return fmt.Errorf("evloop: %s: %w", where, err)
}

// OnClose sets the close callback. See [Handle].
func (c *IPC) OnClose(fn func(error)) {
	c.handle.OnClose(fn)
	c.register()
}

// register lets Loop.Close find the channel. It is put off until there is a callback
// to owe, so that a channel left with messages that nobody wants is garbage.
func (c *IPC) register() {
	if !c.defunct() && !c.registered() {
		c.loop.registry.add(c)
	}
}

// Send encodes message with package json and queues it, like [Stream.Write]. A message
// that cannot be encoded is an error and leaves the channel as it was. After Close, or
// once the peer has gone, the error is [ErrClosed].
func (c *IPC) Send(message any) error {
	c.loop.checkOwner("IPC.Send")
	defer c.resetEncoded()
	line, err := c.encode(message)
	switch {
	case err != nil:
		return err
	case c.closing:
		return ErrClosed
	case c.sending == nil || !c.stream.isWritable():
		_, err = c.stream.Write(line)
		return err
	case c.outboxBytes > 0 && len(line) > c.stream.maxBacklog()-c.outboxBytes:
		c.stream.reset(ErrBufferFull)
		return ErrBufferFull
	}
	c.post(&queue.Node[outgoing]{Value: outgoing{line: bytes.Clone(line)}})
	return nil
}

// SendStream sends message with a TCP or Unix connection, which moves to the peer: Node
// gets a net.Socket, and Go calls [IPC.TakeStream]. What was written to s leaves first, and
// meanwhile s neither reads nor takes writes. Once the peer has taken it, done gets nil and
// s closes with nil, which its client does not notice. Later messages wait for that.
//
// Input that s has read cannot go with the socket, so it must all have been consumed, at the
// latest by the OnData call that this is called from. Put it in the message if the peer
// needs it. A TLS stream cannot be sent; send the connection before its handshake.
//
// After an error s is as it was, to be served, sent elsewhere or closed. But it is aborted
// if done is nil, or if ctx or an abort of the channel cut off a peer that may have the socket.
func (c *IPC) SendStream(ctx context.Context, message any, s *Stream, done func(error)) {
	require(s != nil, "SendStream", "stream")
	t := &transfer{channel: c, stream: s, done: done}
	t.start(ctx, "SendStream", jsonline.Socket, message)
}

// SendListener sends message with a duplicate of a listening socket: Node gets a net.Server,
// and Go calls [IPC.TakeListener]. Once the peer has taken it, done gets nil; later messages wait
// for that. Both processes then accept, until one closes its listener, which the sender may
// do as soon as this returns. It is a [*Listener], a [*net.TCPListener] or a [*net.UnixListener].
func (c *IPC) SendListener(ctx context.Context, message any, ln interface{ File() (*os.File, error) }, done func(error)) {
	require(ln != nil, "SendListener", "listener")
	t := &transfer{channel: c, listener: ln, done: done}
	t.start(ctx, "SendListener", jsonline.Server, message)
}

// encode returns a line that is valid until resetEncoded.
func (c *IPC) encode(message any) ([]byte, error) {
	if err := c.encoder.Encode(message); err != nil {
		return nil, fmt.Errorf("evloop: Send: %w", err)
	}
	if jsonline.IsInternal(c.encoded.Bytes()) {
		return nil, errReservedMessage
	}
	return c.encoded.Bytes(), nil
}

func (c *IPC) resetEncoded() {
	c.encoded.Reset()
	if c.encoded.Cap() > maxIdleEncoding {
		c.encoded = bytes.Buffer{}
	}
}

// Flush calls done once the messages sent so far have reached the kernel, or with the
// reason why they never will. A producer sends a batch and goes on from done.
func (c *IPC) Flush(done func(error)) {
	c.loop.checkOwner("IPC.Flush")
	switch {
	case c.lost != nil && !c.loop.isClosed():
		failRequest(c.loop, withoutResult(done), c.lost)
	case c.sending == nil || done == nil:
		c.stream.Flush(done)
	default:
		c.post(&queue.Node[outgoing]{Value: outgoing{flushed: c.loop.cancelWithTask("Flush", done)}})
	}
}

// Close delivers the messages sent, then disconnects. Those not yet received are
// dropped. It returns [ErrClosed] the second time.
func (c *IPC) Close() error {
	c.loop.checkOwner("IPC.Close")
	if c.closing || c.defunct() {
		return ErrClosed
	}
	c.stopReceiving()
	c.sendWaiting()
	return nil
}

func (c *IPC) abort(cause error) {
	if c.inbox.Held() > 0 {
		c.cause = cmp.Or(c.cause, cause)
	}
	c.stopReceiving()
	c.stream.abort(cause)
}

func (c *IPC) stopReceiving() {
	c.closing, c.onMessage = true, nil
	c.inbox.Close()
	c.setActive(false)
	c.closeIfDone()
}

func (c *IPC) site() site { return site{"IPC", funcPC(c.onMessage)} }

// post adds to the outbox.
func (c *IPC) post(o *queue.Node[outgoing]) {
	c.outbox.PushBack(o)
	c.outboxBytes += len(o.Value.line)
	c.sendWaiting()
}

// sendWaiting empties the outbox as far as the next socket, and finishes a Close.
func (c *IPC) sendWaiting() {
	for c.sending == nil && c.outbox.Len() > 0 {
		o := c.outbox.Front().Value
		c.outbox.Remove(c.outbox.Front())
		c.outboxBytes -= len(o.line)
		switch {
		case o.transfer != nil:
			o.transfer.takeTurn()
		case o.flushed != nil:
			c.Flush(o.flushed)
		case c.stream.isWritable():
			_, _ = c.stream.Write(o.line) // a failure closes the stream
		default:
			c.lost = cmp.Or(c.stream.closeError(), errPeerLeft)
			c.cause = cmp.Or(c.cause, c.lost)
			c.loop.noteLoss("evloop: Close dropped messages: %w", c.lost)
		}
	}
	if c.outbox.Len() > 0 {
		c.waiting.start(c, site{kind: "Send"})
		return
	}
	c.waiting.stop()
	if c.closing && (c.sending == nil || c.sending.over) && !c.inbox.HasSocket() { // which is owed an answer
		c.stream.closeWith(nil)
	}
}

func (c *IPC) receive(p []byte) int {
	if c.cause != nil {
		return len(p)
	}
	c.feed(p)
	if c.cause != nil {
		c.stream.abort(c.cause)
	}
	c.scheduleDelivery()
	return len(p)
}

// feed decodes input. A fault becomes the cause, and leaves the messages that came
// before it to be delivered.
func (c *IPC) feed(p []byte) {
	limit := c.loop.opts.MaxInput
	err := c.inbox.Feed(p, limit)
	switch {
	case c.onMessage == nil && c.inbox.Held() > limit:
		c.cause = fmt.Errorf("%w: messages have no listener", ErrBufferFull)
		c.stopReceiving()
	case errors.Is(err, jsonline.ErrTooLong):
		c.cause = fmt.Errorf("%w: a message is longer than %d bytes", ErrBufferFull, limit)
	case err != nil:
		c.cause = fmt.Errorf("%w: %w", ErrMalformedMessage, err)
	}
}

// peerExited disconnects a channel that has no listener, since a grandchild may be
// holding it open.
func (c *IPC) peerExited() {
	if c.onMessage == nil {
		c.stream.drainInput(c.stream.keep)
		c.receive(c.stream.takeInput())
		c.stream.closeWith(nil)
	}
}

func (c *IPC) disconnect(cause error) {
	c.disconnected, c.cause = true, cmp.Or(c.cause, cause)
	if c.inbox.Unfinished() && !c.closing {
		c.cause = cmp.Or(c.cause, io.ErrUnexpectedEOF)
	}
	if t := c.sending; t != nil {
		t.channelClosed(cause)
	}
	if c.onMessage == nil { // nothing else would close them
		c.inbox.DropHeldSockets()
	}
	c.scheduleDelivery()
	c.closeIfDone()
}

func (c *IPC) scheduleDelivery() {
	if c.onMessage != nil && c.inbox.Held() > 0 {
		c.loop.enqueueOnce(&c.scheduled, (*ipcDelivery)(c))
	}
}

// ipcDelivery is an IPC in the pending queue.
type ipcDelivery IPC

func (d *ipcDelivery) run(l *Loop) {
	c := (*IPC)(d)
	defer func() { // also when a callback's panic leaves the run
		c.scheduled = false
		c.inbox.DropSocket()
		c.sendWaiting()
		c.scheduleDelivery()
		c.closeIfDone()
	}()
	for message := c.inbox.Next(); message != nil; message = c.inbox.Next() {
		l.invoke(funcPC(c.onMessage), func() { c.onMessage(message) })
	}
}

// closeIfDone closes the handle once the stream has closed and no message is left.
func (c *IPC) closeIfDone() {
	if c.closed || !c.disconnected || c.scheduled {
		return
	}
	ended := c.ended
	c.ended = nil
	if c.inbox.Held() > 0 {
		if ended != nil { // held messages can wait for a listener without the process
			ended()
		}
		return
	}
	if c.onClose == nil && c.cause != nil && !errors.Is(c.cause, ErrClosed) {
		c.loop.logger().Warn("evloop: message channel failed", "error", c.cause)
	}
	c.finishThen(c.cause, ended)
}

// ipcChannel is an IPC as its inbox sees it.
type ipcChannel IPC

func (c *ipcChannel) TakeDescriptor() transport.Passed {
	if t, ok := c.stream.carrier().(transport.Passer); ok {
		return t.Take()
	}
	return nil
}

// Reply does not gather, so that no socket is used before its sender could know.
func (c *ipcChannel) Reply(line []byte) {
	if c.stream.isWritable() {
		_, _ = c.stream.Write(line) // a failure closes the stream
		c.stream.flushNow()
	}
}

func (c *ipcChannel) Answered(answer jsonline.Command) {
	if c.sending != nil {
		c.sending.answered(answer)
	}
}

func (c *ipcChannel) Dropped() {
	c.loop.logger().Warn("evloop: a message came with a socket, which was closed")
}

// closeObserver is called after a stream's close callback.
type closeObserver func()

func (o closeObserver) streamChanged(_ *Stream, event streamEvent) {
	if event == streamClosed {
		o()
	}
}
