// Package deflate is the permessage-deflate extension of RFC 7692, on compress/flate.
package deflate

import (
	"bytes"
	"compress/flate"

	"github.com/evloop/evloop/evws/internal/frame"
)

// Compressor compresses each message by itself, so one serves any number of
// connections. The zero Compressor is ready, and is for one goroutine at a time.
type Compressor struct {
	matching, literal *flate.Writer
	out               sink
}

// MinSize is the length below which compressing saves too little to be tried.
const MinSize = 128

// syncMarker ends flushed data, and is left out on the wire.
const syncMarker = "\x00\x00\xff\xff"

// sink collects a flate.Writer's output.
type sink struct {
	buffers *frame.Buffers
	buffer  *frame.Buffer
}

// Compress returns the payload for p in a buffer that the caller must free, or nil if
// p is better sent as it is.
func (c *Compressor) Compress(p []byte, terms Terms, buffers *frame.Buffers) *frame.Buffer {
	if !terms.Enabled() || len(p) < MinSize {
		return nil
	}
	w, level := &c.matching, flate.BestSpeed
	if !terms.AllowsMatches(len(p)) {
		w, level = &c.literal, flate.HuffmanOnly
	}
	if *w == nil {
		*w, _ = flate.NewWriter(nil, level) // the level is valid
	}
	c.out = sink{buffers: buffers}
	(*w).Reset(&c.out)
	_, _ = (*w).Write(p) // a sink never fails
	_ = (*w).Flush()
	b := c.out.buffer
	c.out = sink{}
	b.Bytes = bytes.TrimSuffix(b.Bytes, []byte(syncMarker))
	if len(b.Bytes) >= len(p) {
		buffers.Free(b)
		return nil
	}
	return b
}

// AllowsMatches reports whether a message of n bytes may refer back to itself. Package
// flate always looks through 32 KiB, so for a smaller window the message must fit in it.
func (t Terms) AllowsMatches(n int) bool { return t.WindowBits == maxBits || n <= 1<<t.WindowBits }

func (s *sink) Write(p []byte) (int, error) {
	s.buffer = s.buffers.Append(s.buffer, p)
	return len(p), nil
}
