package evhttp

import (
	"bytes"
	"math"
	"strconv"
)

// maxFraming is more than net/http's parser of chunks accepts in a line, or in the trailers.
const maxFraming = 2 * 4096

// A chunkGate finds how far the parser of chunks can go without waiting for input. That parser
// never recovers from a failed read, so under OnLoop, where a callback cannot wait and a task
// may be cancelled, the waiting is done in front of it. The gate judges nothing: what it does
// not understand it leaves to the parser to refuse.
type chunkGate struct {
	passed  int   // bytes at the start of the input that the parser may have
	payload int   // bytes of the body that it can return
	left    int64 // of the current chunk, beyond those
	begun   bool  // so a line end comes before the next size
	lifted  bool  // the parser needs no input beyond what is here
}

// scan passes what has arrived of the chunks' data, and their framing once a piece is whole.
func (g *chunkGate) scan(input []byte) {
	for !g.lifted && g.passed < len(input) {
		rest := input[g.passed:]
		if g.left > 0 {
			n := int(min(g.left, int64(len(rest))))
			g.passed += n
			g.payload += n
			g.left -= int64(n)
			continue
		}
		n, size := g.nextSize(rest)
		if n == 0 || size == 0 {
			g.lifted = len(rest) > maxFraming || n > 0 && hasTrailers(rest[n:])
			return
		}
		g.passed += n
		g.left, g.begun, g.lifted = size, true, size < 0
	}
}

// nextSize returns the length of the framing in front of a chunk, or 0 if that is not whole,
// and the chunk's size, or -1 if the framing is bad.
func (g *chunkGate) nextSize(p []byte) (n int, size int64) {
	if g.begun {
		n = len("\r\n")
		if len(p) >= n && string(p[:n]) != "\r\n" {
			return n, -1
		}
	}
	line, _, whole := bytes.Cut(p[min(n, len(p)):], []byte("\n"))
	if !whole {
		return 0, 0
	}
	digits := len(line) - len(bytes.TrimLeft(line, "0123456789abcdefABCDEF"))
	size, err := strconv.ParseInt(string(line[:digits]), 16, 64)
	if err != nil {
		size = -1
	}
	return n + len(line) + 1, size
}

// hasTrailers reports whether p has all that follows the last chunk.
func hasTrailers(p []byte) bool {
	return bytes.HasPrefix(p, []byte("\r\n")) || bytes.Contains(p, []byte("\r\n\r\n"))
}

// awaitChunks waits until the parser has something to return, and says how much it may be
// asked for. The connection's own errors are left for the parser to meet.
func (x *session) awaitChunks(g *chunkGate) (int, error) {
	for {
		g.scan(x.input)
		if g.lifted {
			return math.MaxInt, nil
		}
		if g.payload > 0 {
			return g.payload, nil
		}
		failure, err := x.fill()
		if err != nil {
			return 0, err
		}
		g.lifted = failure != nil
	}
}
