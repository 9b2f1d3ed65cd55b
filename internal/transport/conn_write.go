package transport

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

const (
	maxTransfer = 1 << maxChunkShift

	// A blocked call shows no progress, so a transfer goes in pieces that a slow peer can
	// finish. Where it has no socket's buffer to fill, they follow its pace.
	maxPiece      = 64 << 10
	maxPacedPiece = 16 << 10
	firstPiece    = 512
	minPiece      = 256
	slowPiece     = 5 * time.Millisecond

	// drainQuiet is the silence after which all the input that had arrived has been read.
	drainQuiet = 50 * time.Millisecond

	// After Finish, a transfer is given up when it has stalled or taken this long.
	finishStall = 100 * time.Millisecond
	finishLimit = 500 * time.Millisecond
)

var errNoHalfClose = fmt.Errorf("the connection cannot end one direction only: %w", errors.ErrUnsupported)

// output is the state of the writing direction.
type output struct {
	running    bool
	finishing  bool
	end        endState
	run        func() // transfer, bound once so that starting it does not allocate
	chunk      *chunk // for the transfer that is starting
	piece      int    // the writer's own
	total      int64
	written    int       // and not yet counted
	progressAt time.Time // zero until the writer has had a processor
	err        error
	stopped    chan struct{} // if not nil, the writer closes it
	draining   *time.Timer   // err is held back while the input is being read
}

type endState uint8

const (
	endNone endState = iota
	endSending
	endSent
	endFailed
)

type halfCloser interface{ CloseWrite() error }

// HalfCloses reports whether t can tell its peer of the end and go on reading.
func HalfCloses(t Transport) bool {
	c, ok := t.(*Conn)
	if !ok {
		return true
	}
	_, ok = c.rw.(halfCloser)
	return ok || c.Kind() == Pipe
}

// Write implements [Transport]. Bytes count once the connection's own Write has taken them.
func (c *Conn) Write(vec [][]byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	out := &c.out
	if !out.running && out.err == nil {
		c.startTransfer(vec, out.written)
	}
	if out.finishing {
		c.awaitWriter(finishStall, finishLimit)
	}
	n, out.written = out.written, 0
	switch {
	case errors.Is(out.err, syscall.EPIPE) && errors.Is(c.in.err, syscall.ECONNRESET):
		return n, c.in.err // the kernel tells of a reset once, and told the reader
	case out.err != nil && (out.draining == nil || out.finishing):
		return n, c.writeError()
	case n == 0:
		return 0, ErrAgain
	}
	return n, nil
}

// CloseWrite implements [Transport]. The error matches errors.ErrUnsupported if only
// Close can tell the peer.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	out := &c.out
	closer, ok := c.rw.(halfCloser)
	switch {
	case !ok && c.kind == Pipe:
		return nil
	case !ok:
		return errNoHalfClose
	case out.running || out.draining != nil:
		return ErrAgain
	case out.err != nil || out.end >= endSent:
		return out.err
	}
	out.end = endSending
	if c.layers.socket != nil && c.layers.standard && !c.layers.hasTLS {
		c.noteEnd(closer.CloseWrite()) // it does not block
		return out.err
	}
	c.startWriter()
	go c.sendEnd(closer)
	return ErrAgain
}

// Uncounted returns how many bytes the next Write will count.
func (c *Conn) Uncounted() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.written
}

// Collect implements [Collector].
func (c *Conn) Collect() (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.out.running && c.out.stalledFor() < writeGrace {
		c.unlocked(runtime.Gosched) // its call may have returned
	}
	c.awaitWriter(0, finishLimit)
	n, c.out.written = c.out.written, 0
	return n
}

// AwaitWritable implements [Waiter].
func (c *Conn) AwaitWritable(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stopped := c.writerStopped(); stopped != nil || c.out.draining != nil {
		c.unlocked(func() { awaitFor(stopped, d) })
	}
}

// Finish implements [Finisher]. Only a wait shows what the connection takes without one.
func (c *Conn) Finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.finishing = true
}

// startTransfer has a goroutine write a copy of vec, after its first skip bytes.
func (c *Conn) startTransfer(vec [][]byte, skip int) {
	size := -skip
	for _, p := range vec {
		size += len(p)
	}
	if size <= 0 {
		return
	}
	k := newChunk(min(size, maxTransfer))
	for _, p := range vec {
		skipped := min(skip, len(p))
		skip -= skipped
		k.data = append(k.data, p[skipped:min(len(p), skipped+len(k.buf)-len(k.data))]...)
	}
	c.startWriter()
	if c.out.run == nil {
		c.out.run = c.transfer
	}
	c.out.chunk = k
	go c.out.run()
}

func (c *Conn) startWriter() {
	c.out.running, c.out.progressAt = true, time.Time{}
	c.goroutines.Add(1)
}

func (c *Conn) transfer() {
	defer c.goroutines.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	out := &c.out
	k := out.chunk
	out.chunk = nil
	defer k.free()
	for out.running {
		if c.kind == TCP || c.layers.socket != nil {
			out.piece = maxPiece
		}
		piece := k.data[:min(len(k.data), out.piece)]
		out.progressAt = time.Now()
		c.mu.Unlock()
		n, err := c.rw.Write(piece)
		c.mu.Lock()
		n = max(n, 0)
		k.data = k.data[n:]
		out.written += n
		out.total += int64(n)
		switch {
		case err != nil:
			c.failWrite(err)
		case n == 0:
			c.failWrite(io.ErrShortWrite)
		case len(piece) == out.piece && c.kind != Pipe:
			out.pace()
		}
		if len(k.data) == 0 || out.err != nil {
			out.stop()
		}
		c.announce(Writable)
	}
}

func (c *Conn) sendEnd(closer halfCloser) {
	defer c.goroutines.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.progressAt = time.Now()
	var err error
	c.unlocked(func() {
		if q := c.identity.inquiry; q != nil && c.layers.hasTLS {
			<-q.ended // crypto/tls refuses to end what has not begun
		}
		err = closer.CloseWrite()
	})
	c.noteEnd(err)
	c.out.stop()
	c.announce(Writable)
}

// noteEnd lets the end fail for a peer that has left. If that lost more, Read or Err says so.
func (c *Conn) noteEnd(err error) {
	c.out.end = endSent
	if err != nil {
		c.out.end = endFailed
	}
	if err != nil && !isDeparture(err) && !errors.Is(err, io.EOF) {
		c.out.err = connError(err)
	}
}

// failWrite holds err back until the input that has arrived has been read, since the
// owner will look for that once, at once.
func (c *Conn) failWrite(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) { // a loss must not read as an end
		err = fmt.Errorf("%w: %w", io.ErrClosedPipe, syscall.EPIPE)
	}
	c.out.err = connError(err)
	if c.released || c.in.err != nil || c.config.Lacks&Readable != 0 {
		return
	}
	c.out.draining = time.AfterFunc(drainQuiet, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.endDrain()
	})
	c.startReader()
}

// writeError names a reset also if the kernel, which reports it once, told the reader.
func (c *Conn) writeError() error {
	if errors.Is(c.out.err, syscall.EPIPE) && errors.Is(c.in.err, syscall.ECONNRESET) {
		return c.in.err
	}
	return c.out.err
}

func (c *Conn) drainProgressed() {
	if c.in.running {
		c.out.draining.Reset(drainQuiet)
	} else {
		c.endDrain()
	}
}

func (c *Conn) endDrain() {
	c.out.stopDraining()
	c.announce(Writable)
}

// awaitWriter waits until the writer has stopped, its peer has held it up for stall, or limit has passed.
func (c *Conn) awaitWriter(stall, limit time.Duration) {
	began := time.Now()
	for c.out.running {
		wait := stall - c.out.stalledFor()
		if wait <= 0 && c.hasEmptySocket() { // so it only lacks a processor
			wait = time.Millisecond
		}
		if !c.out.progressAt.IsZero() {
			wait = min(wait, limit-time.Since(began))
		}
		if wait <= 0 {
			return
		}
		stopped := c.writerStopped()
		c.unlocked(func() { awaitFor(stopped, wait) })
	}
}

// hasEmptySocket reports whether nothing is in the way of a write.
func (c *Conn) hasEmptySocket() (empty bool) {
	if sys.CountsOutput && c.isPrompt() && !c.layers.hasTLS {
		c.withSocket(func(fd int) { empty = sys.Unacked(fd) == 0 })
	}
	return empty
}

// writerStopped returns a channel that closes when the writer stops, or nil if there is none.
func (c *Conn) writerStopped() <-chan struct{} {
	if c.out.running && c.out.stopped == nil {
		c.out.stopped = make(chan struct{})
	}
	return c.out.stopped
}

func (out *output) ready() bool { return out.written > 0 || !out.running && out.draining == nil }

func (out *output) stalledFor() time.Duration {
	if out.progressAt.IsZero() {
		return 0
	}
	return time.Since(out.progressAt)
}

// pace sizes the next piece by how long the last one took.
func (out *output) pace() {
	if out.stalledFor() >= slowPiece {
		out.piece = max(out.piece/8, minPiece)
	} else {
		out.piece = min(2*out.piece, maxPacedPiece)
	}
}

func (out *output) stop() {
	out.running = false
	if out.stopped != nil {
		close(out.stopped)
		out.stopped = nil
	}
}

func (out *output) stopDraining() {
	if out.draining != nil {
		out.draining.Stop()
		out.draining = nil
	}
}

// isDeparture reports whether err only says that the peer has gone.
func isDeparture(err error) bool {
	err = connError(err)
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) ||
		errors.Is(err, syscall.ENOTCONN) || errors.Is(err, io.ErrClosedPipe)
}
