// Package frame reads and writes the frames of RFC 6455. It does no I/O.
package frame

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// Opcode says what a frame carries.
type Opcode uint8

// The opcodes. All others are reserved.
const (
	Continuation Opcode = 0
	Text         Opcode = 1
	Binary       Opcode = 2
	Close        Opcode = 8
	Ping         Opcode = 9
	Pong         Opcode = 10
)

const (
	// MaxHeader is the length of the longest header.
	MaxHeader = 14
	// MaxControl limits the payload of a control frame.
	MaxControl = 125
)

// The bits of a header's first byte, and of its second.
const (
	finalBit      = 0x80
	compressedBit = 0x40
	reservedBits  = 0x30
	opcodeBits    = 0x0f

	maskedBit  = 0x80
	lengthBits = 0x7f
	length16   = 126
	length64   = 127
)

// Header is what precedes a frame's payload.
type Header struct {
	Length     int64
	Key        Key
	Opcode     Opcode
	Final      bool
	Compressed bool
	Masked     bool
}

// Key is a masking key, with the byte that applies next in its low bits.
type Key uint32

// Append adds the header's encoding to p.
func (h Header) Append(p []byte) []byte {
	first, second := byte(h.Opcode), byte(0)
	if h.Final {
		first |= finalBit
	}
	if h.Compressed {
		first |= compressedBit
	}
	if h.Masked {
		second = maskedBit
	}
	switch {
	case h.Length < length16:
		p = append(p, first, second|byte(h.Length))
	case h.Length <= math.MaxUint16:
		p = binary.BigEndian.AppendUint16(append(p, first, second|length16), uint16(h.Length))
	default:
		p = binary.BigEndian.AppendUint64(append(p, first, second|length64), uint64(h.Length))
	}
	if h.Masked {
		p = binary.LittleEndian.AppendUint32(p, uint32(h.Key))
	}
	return p
}

// Mask masks or unmasks p in place, and returns the key for the bytes that follow.
func (k Key) Mask(p []byte) Key {
	le, wide := binary.LittleEndian, uint64(k)<<32|uint64(k)
	for ; len(p) >= 64; p = p[64:] {
		le.PutUint64(p[0:8], le.Uint64(p[0:8])^wide)
		le.PutUint64(p[8:16], le.Uint64(p[8:16])^wide)
		le.PutUint64(p[16:24], le.Uint64(p[16:24])^wide)
		le.PutUint64(p[24:32], le.Uint64(p[24:32])^wide)
		le.PutUint64(p[32:40], le.Uint64(p[32:40])^wide)
		le.PutUint64(p[40:48], le.Uint64(p[40:48])^wide)
		le.PutUint64(p[48:56], le.Uint64(p[48:56])^wide)
		le.PutUint64(p[56:64], le.Uint64(p[56:64])^wide)
	}
	for ; len(p) >= 8; p = p[8:] {
		le.PutUint64(p, le.Uint64(p)^wide)
	}
	for i := range p {
		p[i] ^= byte(k)
		k = Key(bits.RotateLeft32(uint32(k), -8))
	}
	return k
}

// IsControl reports whether the opcode is that of a control frame.
func (op Opcode) IsControl() bool { return op >= Close }

// parse sets h from the start of p and returns the header's length, or 0 if p lacks some of it.
func (h *Header) parse(p []byte) (n int, err *Violation) {
	if len(p) < 2 {
		return 0, nil
	}
	h.Opcode = Opcode(p[0] & opcodeBits)
	h.Final, h.Compressed, h.Masked = p[0]&finalBit != 0, p[0]&compressedBit != 0, p[1]&maskedBit != 0
	h.Length = int64(p[1] & lengthBits)
	switch {
	case p[0]&reservedBits != 0:
		return 0, errReservedBit
	case h.Opcode > Pong || h.Opcode > Binary && h.Opcode < Close:
		return 0, errReservedOpcode
	case h.Opcode.IsControl() && (!h.Final || h.Length > MaxControl):
		return 0, errControl
	}
	n = 2
	switch {
	case h.Length < length16:
	case h.Length == length16 && len(p) >= 4:
		h.Length, n = int64(binary.BigEndian.Uint16(p[2:])), 4
		if h.Length < length16 {
			return 0, errLength
		}
	case h.Length == length64 && len(p) >= 10:
		h.Length, n = int64(binary.BigEndian.Uint64(p[2:])), 10
		if h.Length <= math.MaxUint16 { // negative if the top bit is set
			return 0, errLength
		}
	default:
		return 0, nil
	}
	if !h.Masked {
		return n, nil
	}
	if len(p) < n+4 {
		return 0, nil
	}
	h.Key = Key(binary.LittleEndian.Uint32(p[n:]))
	return n + 4, nil
}
