// Package jsonline is the format of Node's JSON channel between a parent and its
// child: one JSON value on each line, of which some are Node's own.
package jsonline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// The ways in which input can be wrong.
var (
	ErrMalformed = errors.New("not JSON")
	ErrTooLong   = errors.New("message is too long")
)

// HandleAck answers a message that came with a descriptor. Node sends nothing more
// until it has an answer.
const HandleAck = `{"cmd":"NODE_HANDLE_ACK"}` + "\n"

const (
	internalPrefix = "NODE_"
	maxIdle        = 256 << 10 // the most memory that an empty Decoder keeps
)

// Decoder splits input into messages, and holds them until they are taken. Its time
// is linear in the input, however that is cut up.
type Decoder struct {
	buf     []byte // messages, each with its newline, then an unfinished line
	next    int    // where the first message not yet taken starts
	partial int    // where the unfinished line starts
}

// Feed takes input, in which no line may be longer than limit. It returns how many
// messages came with a descriptor; each needs a [HandleAck]. After an error the
// earlier messages can still be taken, but Feed must not be called again.
func (d *Decoder) Feed(p []byte, limit int) (handles int, err error) {
	for len(p) > 0 {
		piece, rest, complete := bytes.Cut(p, []byte{'\n'})
		if len(piece) > limit-(len(d.buf)-d.partial) {
			return handles, ErrTooLong
		}
		d.buf, p = append(d.buf, piece...), rest
		if !complete {
			break
		}
		line := d.buf[d.partial:]
		if !json.Valid(line) {
			return handles, fmt.Errorf("%.40q is %w", line, ErrMalformed)
		}
		if command, payload := internal(line); command != "" {
			d.buf = d.buf[:d.partial]
			if command != "NODE_HANDLE" {
				continue
			}
			handles++
			if payload == nil || IsInternal(payload) {
				continue
			}
			d.buf = append(d.buf, payload...)
		}
		d.buf = append(d.buf, '\n')
		d.partial = len(d.buf)
	}
	return handles, nil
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

// Held returns the size of the messages not yet taken.
func (d *Decoder) Held() int { return d.partial - d.next }

// Unfinished reports whether the input stops in the middle of a line.
func (d *Decoder) Unfinished() bool { return len(d.buf) > d.partial }

// IsInternal reports whether Node would keep a message from the application.
func IsInternal(message []byte) bool {
	command, _ := internal(message)
	return command != ""
}

// internal returns the command and the payload of one of Node's own messages.
func internal(message []byte) (command string, payload []byte) {
	// The prefix may be spelt with escapes, each of which starts in one of these ways.
	if !bytes.Contains(message, []byte(internalPrefix)) &&
		!bytes.Contains(message, []byte(`\u004`)) && !bytes.Contains(message, []byte(`\u005`)) {
		return "", nil
	}
	var fields map[string]json.RawMessage // a struct would match "CMD" too
	if json.Unmarshal(message, &fields) != nil || json.Unmarshal(fields["cmd"], &command) != nil ||
		!strings.HasPrefix(command, internalPrefix) || command == internalPrefix {
		return "", nil
	}
	return command, fields["msg"]
}
