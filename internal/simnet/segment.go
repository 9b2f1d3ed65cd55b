package simnet

import (
	"encoding/binary"
	"time"
)

// A segment is a piece of one direction of a TCP connection.
type segment struct {
	next    *segment
	kind    segmentKind
	joined  bool // it arrives together with the one before
	arrival time.Duration
	data    []byte
}

type segmentKind uint8

const (
	segmentData segmentKind = iota
	// A flight of a TLS handshake. Its length changes from run to run, with the signatures in
	// it, so it travels whole and counts as one byte.
	segmentHandshake
	segmentConnect
	segmentAccept
	segmentEnd
	segmentReset
)

const (
	maxSegment       = 16 << 10
	maxSpareSegments = 256
)

func (n *Network) newSegment(kind segmentKind) *segment {
	last := len(n.spare) - 1
	if last < 0 {
		return &segment{kind: kind}
	}
	g := n.spare[last]
	n.spare = n.spare[:last]
	g.kind, g.joined, g.data = kind, false, g.data[:0]
	return g
}

func (n *Network) free(g *segment) {
	if len(n.spare) < maxSpareSegments {
		n.spare = append(n.spare, g)
	}
}

// size returns the room that g takes in a buffer.
func (g *segment) size() int {
	if g.kind == segmentHandshake {
		return 1
	}
	return len(g.data)
}

// segments is a queue. The zero value is empty.
type segments struct {
	head, tail *segment
	size       int
}

func (q *segments) push(g *segment) {
	if q.head == nil {
		q.head = g
	} else {
		q.tail.next = g
	}
	q.tail = g
	q.size += g.size()
}

func (q *segments) pop() *segment {
	g := q.head
	q.head, g.next = g.next, nil
	if q.head == nil {
		q.tail = nil
	}
	q.size -= g.size()
	return g
}

// beginsHandshake recognises a flight of TLS that a host did not announce as one, because
// it is a proxy or uses crypto/tls by itself. Ciphertext passes about once in 2^38 tries.
func beginsHandshake(p []byte) bool {
	const (
		changeCipherSpec = "\x14\x03\x03\x00\x01\x01"
		typeHandshake    = 22
		lastMessageType  = 24
		headers          = 9 // the record's and the message's
	)
	switch {
	case len(p) < headers:
		return false
	case p[0] != typeHandshake:
		return string(p[:len(changeCipherSpec)]) == changeCipherSpec
	}
	record, message := int(binary.BigEndian.Uint16(p[3:])), int(binary.BigEndian.Uint32(p[5:])&(1<<24-1))
	return p[1] == 3 && p[2] <= 3 && p[5] <= lastMessageType && record <= maxSegment && message+4 <= record
}
