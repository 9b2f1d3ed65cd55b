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

func (c *Conn) noteInput() { c.heard, c.pinged = true, false }

// notePong does not count as input, so that an idle connection is pinged at every check.
func (c *Conn) notePong() { c.pinged = false }

// checkPeer runs once in each ping interval.
func (c *Conn) checkPeer(loopWasLate bool) {
	switch {
	case c.paused: // its pings go unanswered, so this is how the peer knows that we are here
		c.ping()
	case c.heard:
		c.heard = false
	case !c.pinged:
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
	c.pinged = true
	c.ask(frame.Ping, nil)
}

// ask sends a control frame that calls for an answer.
func (c *Conn) ask(op frame.Opcode, payload []byte) {
	c.ahead = int64(c.stream.Undelivered())
	c.patience = uint8(min(max(c.sent, c.ahead)/bytesPerPatience, maxFirstPatience))
	c.sent = 0
	_ = c.writeFrame(op, false, payload) // a failure arrives in streamClosed
}

// waitLonger follows a check that found no answer, and reports whether to make another.
func (c *Conn) waitLonger() bool {
	ahead := max(int64(c.stream.Undelivered())-c.sent, 0)
	switch {
	case ahead < c.ahead:
		c.ahead, c.patience = ahead, min(c.patience+1, maxPatience)
	case c.patience > 0:
		c.patience--
	default:
		return false
	}
	return true
}
