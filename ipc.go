package evloop

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/evloop/evloop/internal/child"
	"github.com/evloop/evloop/internal/jsonline"
)

// ErrMalformedMessage reports that the peer of an [IPC] sent a line that is not JSON.
var ErrMalformedMessage = errors.New("evloop: malformed message")

// ErrNoParentIPC reports that the process was not started with a message channel, or
// that it has been taken.
var ErrNoParentIPC = child.ErrNoChannel

var errReservedMessage = errors.New(`evloop: Send: a "cmd" that starts with NODE_ is reserved, and would not be delivered`)

// maxIdleEncoding is the most memory that a channel keeps between two Sends.
const maxIdleEncoding = 64 << 10

// IPC is a channel for JSON messages between a parent and its child, in Node's
// format, so either may be a Node process. The parent has it from [Loop.Fork] and the
// child from [Loop.ParentIPC]. It is active while it has a listener.
//
// It closes when the peer disconnects or exits, after delivering every message that
// came before. The close callback gets [ErrMalformedMessage] for a line that is not
// JSON, [ErrBufferFull] for one longer than [Options.MaxInput], and
// [io.ErrUnexpectedEOF] for one that was cut short.
type IPC struct {
	handle
	stream    *Stream
	inbox     jsonline.Decoder
	onMessage func(json.RawMessage)
	encoded   bytes.Buffer
	encoder   *json.Encoder

	scheduled    bool   // a delivery is in the pending queue, or running
	closing      bool   // no more messages are wanted
	disconnected bool   // the stream has closed
	cause        error  // why
	ended        func() // tells the process that it need not wait any longer
}

// ParentIPC takes the channel to the parent that started this process with [Loop.Fork]
// or Node's child_process.fork, or returns [ErrNoParentIPC]. Call it once, early: it
// also keeps the channel's descriptor and variables from passing to further children.
func (l *Loop) ParentIPC() (*IPC, error) {
	l.checkOwner("Loop.ParentIPC")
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
	c := &IPC{handle: l.newHandle(), stream: l.newUnixStream(end.FD)}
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
	if err := c.encoder.Encode(message); err != nil {
		return fmt.Errorf("evloop: Send: %w", err)
	}
	if jsonline.IsInternal(c.encoded.Bytes()) {
		return errReservedMessage
	}
	_, err := c.stream.Write(c.encoded.Bytes())
	return err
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
	c.stream.Flush(done)
}

// Close delivers the messages sent, then disconnects. Those not yet received are
// dropped. It returns [ErrClosed] the second time.
func (c *IPC) Close() error {
	c.loop.checkOwner("IPC.Close")
	if c.closing || c.defunct() {
		return ErrClosed
	}
	c.stopReceiving()
	c.stream.closeWith(nil)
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
	c.closing, c.onMessage, c.inbox = true, nil, jsonline.Decoder{}
	c.setActive(false)
	c.closeIfDone()
}

func (c *IPC) site() site { return site{"IPC", funcPC(c.onMessage)} }

func (c *IPC) receive(p []byte) int {
	if c.closing || c.cause != nil {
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
	handles, err := c.inbox.Feed(p, limit)
	switch {
	case c.onMessage == nil && c.inbox.Held() > limit:
		c.cause = fmt.Errorf("%w: messages have no listener", ErrBufferFull)
		c.stopReceiving()
	case errors.Is(err, jsonline.ErrTooLong):
		c.cause = fmt.Errorf("%w: a message is longer than %d bytes", ErrBufferFull, limit)
	case err != nil:
		c.cause = fmt.Errorf("%w: %w", ErrMalformedMessage, err)
	case handles > 0:
		// Reading has closed the descriptors. A refusal would only make Node send them again.
		c.loop.logger().Warn("evloop: a message came with a socket, which was closed")
		_, _ = c.stream.Write(bytes.Repeat([]byte(jsonline.HandleAck), handles)) // a failure closes the stream
	}
}

// peerExited disconnects a channel that has no listener, since a grandchild may be
// holding it open.
func (c *IPC) peerExited() {
	if c.onMessage == nil {
		c.receive(c.stream.takeInput()) // what a failed write has read
		c.stream.drainInput(func(p []byte) { c.receive(p) })
		c.stream.closeWith(nil)
	}
}

func (c *IPC) disconnect(cause error) {
	if cause == nil && c.inbox.Unfinished() {
		cause = io.ErrUnexpectedEOF
	}
	c.disconnected, c.cause = true, cmp.Or(c.cause, cause)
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
