// Package jsonline is the format of Node's JSON channel between a parent and its
// child: one JSON value on each line, of which some are Node's own.
package jsonline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// The ways in which input can be wrong.
var (
	ErrMalformed = errors.New("not JSON")
	ErrTooLong   = errors.New("message is too long")
)

// maxIdle is the most memory that an empty Decoder keeps.
const maxIdle = 256 << 10

// Decoder splits input into messages, and holds them until they are taken. Its time
// is linear in the input, however that is cut up.
type Decoder struct {
	buf     []byte // messages, each with its newline, then an unfinished line
	next    int    // where the first message not yet taken starts
	partial int    // where the unfinished line starts

	added, taken uint64 // counts of messages
}

// Feed takes input, in which no line may be longer than limit. Node's own messages go to
// obey, whose argument is valid during the call only. If that returns true, the command's
// Message is held like any other. After an error the earlier messages can still be taken,
// but Feed must not be called again.
func (d *Decoder) Feed(p []byte, limit int, obey func(Command) (deliver bool)) error {
	for len(p) > 0 {
		piece, rest, complete := bytes.Cut(p, []byte{'\n'})
		if len(piece) > limit-(len(d.buf)-d.partial) {
			return ErrTooLong
		}
		d.buf, p = append(d.buf, piece...), rest
		if !complete {
			break
		}
		line := d.buf[d.partial:]
		if !json.Valid(line) {
			return fmt.Errorf("%.40q is %w", line, ErrMalformed)
		}
		if command, ok := parseCommand(line); ok {
			d.buf = d.buf[:d.partial]
			if IsInternal(command.Message) {
				command.Message = nil
			}
			deliver := obey(command)
			if !deliver || command.Message == nil {
				continue
			}
			d.buf = append(d.buf, command.Message...)
		}
		d.buf = append(d.buf, '\n')
		d.partial = len(d.buf)
		d.added++
	}
	return nil
}

// Next returns the oldest message, which is valid until the next call, or nil.
func (d *Decoder) Next() []byte {
	if d.Held() == 0 {
		d.compact()
		return nil
	}
	held := d.buf[d.next:d.partial]
	n := bytes.IndexByte(held, '\n')
	d.next += n + 1
	d.taken++
	return held[:n:n]
}

func (d *Decoder) compact() {
	if d.next == 0 {
		return
	}
	if rest := d.buf[d.partial:]; cap(d.buf) > maxIdle {
		d.buf = bytes.Clone(rest)
	} else {
		d.buf = append(d.buf[:0], rest...)
	}
	d.next, d.partial = 0, 0
}

// Discard drops the messages not yet taken, and leaves the last one returned valid.
func (d *Decoder) Discard() {
	if d.partial > 0 {
		*d = Decoder{buf: bytes.Clone(d.buf[d.partial:]), added: d.added, taken: d.added}
	}
}

// Held returns the size of the messages not yet taken.
func (d *Decoder) Held() int { return d.partial - d.next }

// Unfinished reports whether the input stops in the middle of a line.
func (d *Decoder) Unfinished() bool { return len(d.buf) > d.partial }
