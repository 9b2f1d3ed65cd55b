package evws

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws/internal/frame"
)

// serverCloseWait is how long a client gives the server to end the stream first, which
// leaves TCP's TIME_WAIT with the server, as the protocol wants.
const serverCloseWait = time.Second

var errNoCloseFrame = fmt.Errorf("no answer to the close frame: %w", os.ErrDeadlineExceeded)

// Close begins the closing handshake. The messages sent so far are delivered, and those
// that still arrive are discarded. [Options.CloseTimeout] bounds the wait for the peer.
//
// The code is from 1000 to 1003, 1007 to 1014 or 3000 to 4999, and the reason is at most
// 123 bytes of UTF-8. Anything else is an error, and leaves the connection open. If it
// is closing already, the error is [evloop.ErrClosed].
func (c *Conn) Close(code int, reason string) error {
	c.checkOwner()
	switch {
	case c.state != stateOpen:
		c.stopDelivering()
		return evloop.ErrClosed
	case !frame.ValidCode(code):
		return fmt.Errorf("evws: close code %d cannot be sent", code)
	case len(reason) > frame.MaxReason || !utf8.ValidString(reason):
		return fmt.Errorf("evws: a close reason must be at most %d bytes of UTF-8", frame.MaxReason)
	}
	c.beginClose(&CloseError{Code: code, Reason: reason})
	c.stopDelivering()
	return nil
}

// Abort closes the connection now, with no handshake. Output that has not been sent is
// dropped, and the close callback's error matches [evloop.ErrClosed].
func (c *Conn) Abort() {
	c.checkOwner()
	c.abort(evloop.ErrClosed)
}

// OnClose sets the function that is called once, when the connection has ended. It gets
// nil after a closing handshake with [StatusNormal] or with no code, and otherwise a
// [*CloseError].
func (c *Conn) OnClose(fn func(error)) {
	c.checkOwner()
	require(fn != nil, "callback for OnClose")
	c.onClose = fn
}

// CloseStatus returns the code and the reason of a connection that is closing or closed,
// also if that is normal. While it is open the code is 0.
func (c *Conn) CloseStatus() (code int, reason string) {
	c.checkOwner()
	if c.state == stateOpen {
		return 0, ""
	}
	return c.more.status.Code, c.more.status.Reason
}

// goAway closes for a shutdown. The peer cannot know of it yet, so what it has sent still
// counts, unless the application has asked not to get it.
func (c *Conn) goAway() {
	c.beginClose(&CloseError{Code: StatusGoingAway, Reason: "shutting down"})
	if c.paused {
		c.stopDelivering()
	}
}

func (c *Conn) beginClose(status *CloseError) {
	c.advance(stateDraining, status)
	c.ask(frame.Close, frame.StatusPayload(status.Code, status.Reason))
	c.stream.SetThrottle(false) // nothing more will be written
	c.more.timer = c.Loop().AfterFunc(c.group.closeTimeout, c.checkClose)
}

func (c *Conn) stopDelivering() {
	if c.state == stateDraining {
		c.state = stateClosing
		c.Resume()
	}
}

func (c *Conn) checkClose() {
	mayAnswer := c.waitLonger()
	switch {
	case mayAnswer:
		c.more.timer.Reset(c.group.closeTimeout)
	case c.more.ahead > 0 || c.stream.Undelivered() > 0:
		c.abort(errNoCloseFrame)
	default: // a reset would destroy what the peer has yet to read
		c.breakOff(errNoCloseFrame)
		_ = c.stream.Close()
	}
}

func (c *Conn) receiveClose(payload []byte) {
	code, reason, violation := frame.ParseStatus(payload)
	if violation != nil {
		c.refuse(violation)
		return
	}
	status := &CloseError{Code: code, Reason: reason, Remote: true}
	if c.state != stateOpen && c.more.status.isNormal() && !status.isNormal() {
		c.more.status = status // the two crossed, and the peer's is the news
	}
	c.finish(status)
}

// refuse ends the connection for the peer's breach of the protocol.
func (c *Conn) refuse(v *frame.Violation) { c.fail(&CloseError{Code: v.Code, Reason: v.Reason}) }

// fail ends the connection without waiting for the peer's close frame.
func (c *Conn) fail(status *CloseError) {
	c.reader.Reset(c.group.rules.Buffers)
	if c.state != stateOpen && c.more.status.isNormal() {
		c.more.status = status
	}
	c.finish(status)
}

// finish sends the close frame, unless that has been done, and lets the stream end.
func (c *Conn) finish(status *CloseError) {
	answers := c.state == stateOpen
	c.advance(stateEnding, status)
	c.stream.Flush(func(err error) { c.more.flushed = err == nil })
	if answers {
		_ = c.writeFrame(frame.Close, false, frame.StatusPayload(status.Code, status.Reason)) // see streamClosed
	}
	if !c.group.client {
		_ = c.stream.Close()
		return
	}
	c.Resume()
	c.more.timer = c.Loop().AfterFunc(min(serverCloseWait, c.group.closeTimeout), func() { _ = c.stream.Close() })
}

func (c *Conn) abort(cause error) {
	c.breakOff(cause)
	c.stream.Abort()
}

// breakOff records that there will be no handshake, unless there has been one.
func (c *Conn) breakOff(cause error) {
	if c.state >= stateEnding {
		return
	}
	abnormal := &CloseError{Code: StatusAbnormal, Err: cause}
	c.advance(stateEnding, abnormal)
	if c.more.status.isNormal() {
		c.more.status = abnormal
	}
	c.more.status.Err = cause
}

// advance moves to a later state. The first status stands.
func (c *Conn) advance(to state, status *CloseError) {
	x := c.extras()
	wasOpen := c.state == stateOpen
	c.state = to
	if wasOpen {
		c.group.noteClosed()
		x.status = status
	}
	if x.timer != nil {
		x.timer.Stop()
	}
}

func (c *Conn) streamEnded([]byte) {
	c.breakOff(io.ErrUnexpectedEOF)
	_ = c.stream.Close()
}

func (c *Conn) streamClosed(err error) {
	c.breakOff(cmp.Or(err, evloop.ErrClosed))
	c.advance(stateClosed, nil)
	status, fn := c.more.status, c.onClose
	// Many peers do not stay for the answer to their close frame, and that loses nothing.
	if !c.more.flushed && status.Err == nil {
		status.Err = err
	}
	c.reader.Reset(c.group.rules.Buffers)
	c.onMessage, c.onClose, c.more.early, c.more.window = nil, nil, nil, nil
	switch {
	case fn == nil:
	case status.isNormal():
		fn(nil)
	default:
		fn(status)
	}
}
