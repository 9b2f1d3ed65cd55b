package evws

import (
	"fmt"
	"os"

	"github.com/evloop/evloop/evws/internal/frame"
)

// A peer cannot answer a ping or a close frame before it has read all that came first.
// While it takes those bytes it is alive. But it takes them in steps, and the last of
// them wait in its own kernel, where they cannot be seen. So it may fail some checks: more
// for having been sent more, and one more for each in which it was seen to be reading.
const (
	bytesPerPatience = 32 << 10
	maxFirstPatience = 4
	maxPatience      = 30
)

var errNoPong = fmt.Errorf("no answer to a ping: %w", os.ErrDeadlineExceeded)

// hearing is what has come from the peer of late.
type hearing uint8

const (
	quiet  hearing = iota // at most a pong since the last check
	heard                 // something else
	pinged                // nothing at all since the last ping
)

func (c *Conn) noteInput() { c.hearing = heard }

// notePong does not count as input, so that an idle connection is pinged at every check.
func (c *Conn) notePong() {
	if c.hearing == pinged {
		c.hearing = quiet
	}
}

// checkPeer runs once in each ping interval.
func (c *Conn) checkPeer(loopWasLate bool) {
	switch {
	case c.paused: // its pings go unanswered, so this is how the peer knows that we are here
		c.ping()
	case c.hearing == heard:
		c.hearing = quiet
	case c.hearing == quiet:
		c.ping()
	case loopWasLate:
	default:
		mayAnswer := c.waitLonger()
		if !mayAnswer {
			c.abort(errNoPong)
		}
	}
}

func (c *Conn) ping() {
	c.hearing = pinged
	c.ask(frame.Ping, nil)
}

// ask sends a control frame that calls for an answer.
func (c *Conn) ask(op frame.Opcode, payload []byte) {
	ahead := int64(c.stream.Undelivered())
	if ahead > 0 || c.more != nil {
		c.extras().ahead = ahead
	}
	c.patience = uint8(min(max(int64(c.sent), ahead)/bytesPerPatience, maxFirstPatience))
	c.sent = 0
	_ = c.writeFrame(op, false, payload) // a failure arrives in streamClosed
}

// waitLonger follows a check that found no answer, and reports whether to make another.
func (c *Conn) waitLonger() bool {
	ahead := max(int64(c.stream.Undelivered())-int64(c.sent), 0)
	switch {
	case c.more != nil && ahead < c.more.ahead:
		c.more.ahead, c.patience = ahead, min(c.patience+1, maxPatience)
	case c.patience > 0:
		c.patience--
	default:
		return false
	}
	return true
}
