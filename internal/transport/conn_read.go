package transport

import (
	"io"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

const (
	// A blocked read pins its memory, so only one that follows a full read gets more than the least.
	minRead = 1 << 10
	maxRead = 64 << 10

	readAhead  = 96 << 10 // the memory at which reading stops until the owner has caught up
	drainLimit = 16 << 20 // the same after a failed write: more than a socket holds

	maxEmptyReads = 100 // in a row, before each is followed by a pause
)

// input is what has been read and not yet collected.
type input struct {
	first, last *chunk
	held        int // the chunks' memory
	size        int // of the next read
	err         error
	running     bool
}

// Read implements [Transport].
func (c *Conn) Read(scratch []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.in.take(scratch)
	switch {
	case n > 0:
		return scratch[:n], nil
	case c.in.err == nil:
		return nil, ErrAgain
	case c.layers.hasTLS && c.onlyEndLeft() && isDeparture(c.in.err):
		return nil, LateReset{c.in.err}
	}
	return nil, c.in.err
}

func (c *Conn) mayRead() bool {
	limit := readAhead
	if c.out.draining != nil {
		limit = drainLimit
	}
	return !c.released && c.in.err == nil && c.in.held < limit
}

func (c *Conn) startReader() {
	if !c.in.running && c.mayRead() {
		c.in.running = true
		c.goroutines.Add(1)
		go c.readAll()
	}
}

func (c *Conn) readAll() {
	defer c.goroutines.Done()
	if q := c.identity.inquiry; q != nil {
		<-q.ended
	}
	for more := true; more; {
		k, err := c.readChunk()
		more = c.publishInput(k, err)
	}
}

// readChunk blocks until it has input or an error.
func (c *Conn) readChunk() (*chunk, error) {
	k := newChunk(max(c.in.size, minRead))
	n, err := c.rw.Read(k.buf)
	for empty := 1; n == 0 && err == nil; empty++ {
		if empty >= maxEmptyReads {
			time.Sleep(time.Millisecond)
		}
		n, err = c.rw.Read(k.buf)
	}
	k.data = k.buf[:max(n, 0)]
	if n == len(k.buf) {
		c.in.size = min(16*n, maxRead)
	} else {
		c.in.size = minRead
	}
	return k, err
}

// publishInput reports whether the reader is to go on.
func (c *Conn) publishInput(k *chunk, err error) (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.add(k)
	if err != nil {
		c.in.err = connError(c.missedReset(err))
	}
	// Another program may be the next to read a terminal or a pipe.
	c.in.running = c.mayRead() && (c.kind != Pipe || c.out.draining != nil)
	if c.out.draining != nil {
		c.drainProgressed()
	}
	c.announce(Readable)
	return c.in.running
}

// missedReset tells an end of input from a reset of which the kernel told the writer instead.
func (c *Conn) missedReset(err error) error {
	if err != io.EOF || c.kind != TCP || c.out.end != endNone || !c.out.running && c.out.err == nil { //nolint:errorlint // bare
		return err
	}
	c.withSocket(func(fd int) {
		if lost := sys.LostPeer(fd); lost != nil {
			err = lost
		}
	})
	return err
}

func (in *input) ready() bool { return in.first != nil || in.err != nil }

func (in *input) add(k *chunk) {
	switch {
	case len(k.data) == 0:
		k.free()
		return
	case in.first == nil:
		in.first = k
	default:
		in.last.next = k
	}
	in.last = k
	in.held += len(k.buf)
}

// take moves input to p.
func (in *input) take(p []byte) (n int) {
	for in.first != nil && n < len(p) {
		k := in.first
		copied := copy(p[n:], k.data)
		n += copied
		k.data = k.data[copied:]
		if len(k.data) == 0 {
			in.pop()
		}
	}
	return n
}

func (in *input) pop() {
	k := in.first
	in.first = k.next
	if in.first == nil {
		in.last = nil
	}
	in.held -= len(k.buf)
	k.free()
}

func (in *input) drop() {
	for in.first != nil {
		in.pop()
	}
}
