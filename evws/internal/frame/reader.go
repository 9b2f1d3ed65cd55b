package frame

import "unicode/utf8"

// Reader turns one connection's input into whole messages and control frames. The zero
// Reader is ready, and between messages it holds no memory.
type Reader struct{ partial *partial }

// Rules is what a Reader accepts, and where it gets memory.
type Rules struct {
	Masked      bool // the peer is a client
	Compression bool
	MaxMessage  int
	Buffers     *Buffers
}

// Message is a whole message or a control frame. Its opcode is Continuation if there is none.
type Message struct {
	Payload    []byte
	Opcode     Opcode
	Compressed bool // and so neither its size nor its text has been checked
}

// partial is a message that is arriving in pieces.
type partial struct {
	frame      Header // the current one, with the length and key of what is still to come
	opcode     Opcode
	compressed bool
	payload    *Buffer
	checked    int // bytes of text that are whole, valid characters
}

// Next consumes at most one frame from p, which it unmasks in place. It consumes
// nothing if it needs more input, and leaves at most a header or a control frame
// waiting. A violation is reported as soon as its first byte shows it to be one.
//
// The payload lies in p or in the reader. After a message that is not a control
// frame, call Reset.
func (r *Reader) Next(p []byte, rules *Rules) (n int, m Message, err *Violation) {
	if r.partial != nil && r.partial.frame.Length > 0 {
		return r.partial.add(p, rules.Buffers)
	}
	var h Header
	n, err = h.parse(p)
	if n == 0 {
		return 0, Message{}, err
	}
	if err := r.check(&h, rules); err != nil {
		return 0, Message{}, err
	}
	arrived := h.Length <= int64(len(p)-n)
	switch {
	case arrived && h.Final && h.Opcode != Continuation:
		end := n + int(h.Length)
		m = Message{Payload: p[n:end:end], Opcode: h.Opcode, Compressed: h.Compressed}
		if h.Masked {
			h.Key.Mask(m.Payload)
		}
		if h.Opcode == Text && !h.Compressed && !utf8.Valid(m.Payload) {
			return 0, Message{}, ErrUTF8
		}
		return end, m, nil
	case h.Opcode.IsControl():
		return 0, Message{}, nil
	case h.Opcode != Continuation:
		r.partial = &partial{opcode: h.Opcode, compressed: h.Compressed}
	}
	r.partial.frame = h
	taken, m, err := r.partial.add(p[n:], rules.Buffers)
	return n + taken, m, err
}

// Held returns how many bytes of a message the reader has.
func (r *Reader) Held() int {
	if r.partial == nil {
		return 0
	}
	return len(r.partial.payload.Bytes)
}

// Reset forgets the message, whole or not, and gives back its memory.
func (r *Reader) Reset(buffers *Buffers) {
	if r.partial != nil {
		buffers.Free(r.partial.payload)
		r.partial = nil
	}
}

// check decides whether a frame may come next.
func (r *Reader) check(h *Header, rules *Rules) *Violation {
	begins := h.Opcode == Text || h.Opcode == Binary
	switch {
	case h.Masked != rules.Masked:
		return errMasking
	case h.Compressed && (!rules.Compression || !begins):
		return errReservedBit
	case h.Opcode.IsControl():
		return nil
	case begins && r.partial != nil:
		return errUnfinished
	case !begins && r.partial == nil:
		return errNothingBegun
	}
	excess := h.Length - int64(rules.MaxMessage-r.Held())
	var allowed int64
	if h.Compressed || !begins && r.partial.compressed {
		allowed = int64(rules.MaxMessage)/4 + 1024 // deflating makes noise longer
	}
	if excess > allowed || h.Length-allowed > int64(rules.MaxMessage) {
		return ErrTooBig
	}
	return nil
}

// add takes what p has of the current frame. Memory follows the bytes that have
// arrived, and not the length that the peer has claimed.
func (m *partial) add(p []byte, buffers *Buffers) (int, Message, *Violation) {
	p = p[:min(int64(len(p)), m.frame.Length)]
	if m.frame.Masked {
		m.frame.Key = m.frame.Key.Mask(p)
	}
	m.frame.Length -= int64(len(p))
	m.payload = buffers.Append(m.payload, p)
	payload, whole := m.payload.Bytes, m.frame.Final && m.frame.Length == 0
	if m.opcode == Text && !m.compressed {
		end := len(payload)
		if !whole {
			end -= unfinishedRune(payload[m.checked:])
		}
		if !utf8.Valid(payload[m.checked:end]) {
			return 0, Message{}, ErrUTF8
		}
		m.checked = end
	}
	if !whole {
		return len(p), Message{}, nil
	}
	return len(p), Message{Payload: payload[:len(payload):len(payload)], Opcode: m.opcode, Compressed: m.compressed}, nil
}

// unfinishedRune returns how many bytes at the end of p begin a character that more
// bytes could make valid.
func unfinishedRune(p []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(p); n++ {
		if tail := p[len(p)-n:]; !utf8.FullRune(tail) {
			return n
		}
	}
	return 0
}
