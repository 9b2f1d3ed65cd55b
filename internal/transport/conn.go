package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/sys"
)

const (
	// A write that has been blocked for writeGrace is waiting for its peer, and not for a processor.
	writeGrace = 50 * time.Millisecond
	// abandonAfter ends the wait for a call that Close has failed to interrupt.
	abandonAfter = time.Second
	// peerBuffer is what a peer's system takes without its program reading.
	peerBuffer = 64 << 10
	// closeNotifySize covers that alert under the AEAD suites, and is less than it and any data.
	closeNotifySize = 31
)

// Conn is the transport of anything that has only blocking methods. One goroutine reads,
// for as long as the owner keeps up, and another exists while there is something to write.
// Nothing depends on deadlines, which not every connection has.
type Conn struct {
	rw         io.ReadWriteCloser
	layers     layers
	config     IOConfig
	goroutines sync.WaitGroup

	mu       sync.Mutex
	notifier Notifier
	want     Events
	kind     Kind
	released bool // by Close or Detach
	identity identity
	in       input
	out      output
}

// IOConfig describes something that is no connection.
type IOConfig struct {
	// Lacks has the directions that it was not opened for.
	Lacks Events
}

// FromIO takes over a pipe, a terminal or a file. It is read only while input is wanted.
func FromIO(rw io.ReadWriteCloser, config IOConfig) Connection {
	c := &Conn{rw: rw, config: config, kind: Pipe}
	c.out.piece = maxPiece
	return Connection{Other: c, Lacks: config.Lacks}
}

func newConn(conn net.Conn) *Conn {
	c := &Conn{rw: conn, layers: layersOf(conn), kind: Unix}
	c.out.piece = firstPiece
	c.identify(conn)
	return c
}

// Start implements [Endpoint].
func (c *Conn) Start(n Notifier) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notifier = n
}

// Want implements [Endpoint].
func (c *Conn) Want(events Events) Events {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.want = events
	if events&Readable != 0 {
		c.startReader()
	}
	c.announce(events)
	return 0
}

// Kind implements [Transport]. It may change once, when the addresses become known.
func (c *Conn) Kind() Kind {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kind
}

// Outstanding implements [Transport], as far as the socket beneath can be seen.
func (c *Conn) Outstanding(stage Stage) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.outstanding(stage)
}

// MayBeSending reports whether a socket that cannot be asked was given so much that some
// is likely to be on its way yet.
func (c *Conn) MayBeSending() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kind == TCP && (c.layers.raw == nil || !sys.CountsOutput) && c.out.total > peerBuffer
}

// Err implements [Transport].
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	c.withSocket(func(fd int) {
		err = sys.PendingError(fd)
		if err == nil && c.kind == TCP {
			err = sys.LostPeer(fd)
		}
	})
	if c.onlyEndLeft() {
		return nil
	}
	return err
}

// Control implements [Transport].
func (c *Conn) Control(fn func(fd int) error) (err error) {
	raw := c.layers.raw
	if file, ok := c.rw.(syscall.Conn); ok && raw == nil {
		raw, _ = file.SyscallConn() // nil on failure
	}
	if raw == nil {
		return fmt.Errorf("a %T shows no descriptor: %w", c.rw, errors.ErrUnsupported)
	}
	closed := raw.Control(func(fd uintptr) { err = fn(int(fd)) })
	if closed != nil {
		return closed
	}
	return err
}

// Close implements [Transport]. A write that has only just begun gets a moment to finish,
// since on a descriptor it would have by now, and it may be an alert that says why.
func (c *Conn) Close(reset bool) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released, c.want = true, 0
	c.in.drop()
	c.out.stopDraining()
	graceful := c.out.running && c.out.stalledFor() < writeGrace && (!reset || c.layers.socket != nil)
	if !graceful && c.isPrompt() {
		c.unlocked(func() {
			c.release(reset)
			c.goroutines.Wait()
		})
		return true
	}
	go c.closeSlowly(reset, graceful)
	return false
}

func (c *Conn) closeSlowly(reset, graceful bool) {
	c.mu.Lock()
	if graceful {
		c.awaitWriter(writeGrace, writeGrace)
	}
	notifier := c.notifier
	c.mu.Unlock()
	finish := sync.OnceFunc(func() {
		if notifier != nil { // nil if no stream ever took it
			notifier.Notify(Closed)
		}
	})
	defer finish()
	defer time.AfterFunc(abandonAfter, finish).Stop()
	c.release(reset)
	c.goroutines.Wait()
}

// release closes what the transport was given. Nobody is left to hear of a failure.
func (c *Conn) release(reset bool) {
	if conn, ok := c.rw.(net.Conn); ok {
		c.layers.close(conn, reset)
	} else {
		_ = c.rw.Close()
	}
}

// isPrompt reports whether every call in progress ends as soon as it is interrupted.
func (c *Conn) isPrompt() bool { return c.layers.standard && c.identity.complete }

// announce tells the owner of those of the events that hold and are wanted.
func (c *Conn) announce(events Events) {
	if !c.in.ready() {
		events &^= Readable
	}
	if !c.out.ready() {
		events &^= Writable
	}
	if events&c.want != 0 {
		c.notifier.Notify(events & c.want)
	}
}

func (c *Conn) unlocked(fn func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	fn()
}

func (c *Conn) withSocket(fn func(fd int)) {
	if raw := c.layers.raw; raw != nil {
		_ = raw.Control(func(fd uintptr) { fn(int(fd)) }) // a closed socket has nothing to say
	}
}

func (c *Conn) outstanding(stage Stage) (n int) {
	switch {
	case stage == Unsent && c.kind == TCP:
		c.withSocket(func(fd int) { n = sys.Unsent(fd) })
	case stage == Unread || c.kind == TCP:
		c.withSocket(func(fd int) { n = sys.Unacked(fd) })
	}
	// The end is not output.
	switch {
	case c.out.end == endNone || c.out.end == endFailed:
	case c.layers.hasTLS:
		n -= closeNotifySize
	case sys.CountsEnd:
		n--
	}
	return max(n-c.out.written, 0)
}

// onlyEndLeft reports whether a peer that has left can have missed nothing but the end.
func (c *Conn) onlyEndLeft() bool { return c.out.end != endNone && c.outstanding(Undelivered) == 0 }

// connError keeps a failure, which is final, from passing for "not now".
func connError(err error) error {
	if WouldBlock(err) {
		return errors.New(err.Error())
	}
	return oserr.Match(err)
}
