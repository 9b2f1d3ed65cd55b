package transport

import (
	"io"
	"net"
	"runtime"
	"syscall"
	"time"
)

// interruptible is a file or socket of the standard library.
type interruptible interface {
	io.Reader
	syscall.Conn
	SetReadDeadline(time.Time) error
}

// ReadArrived is t.Read for an owner that will not wait for news. It also finds the input
// which is in the kernel or in a goroutine's hands, where that can be done without blocking.
func ReadArrived(t Transport, scratch []byte) ([]byte, error) {
	if c, ok := t.(*Conn); ok {
		c.catchUp()
	}
	return t.Read(scratch)
}

// catchUp stops the reader, and reads once in its place if that will not block.
func (c *Conn) catchUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	source, ok := c.rw.(interruptible)
	conn, isConn := c.rw.(net.Conn)
	if !ok || isConn && !isSocket(conn) || c.in.ready() || c.released {
		return
	}
	if c.in.running {
		if source.SetReadDeadline(time.Unix(1, 0)) != nil {
			return
		}
		for c.in.running { // it may have got input first, and then meets the deadline next
			c.unlocked(runtime.Gosched)
		}
		_ = source.SetReadDeadline(time.Time{}) // it worked a moment ago
		c.in.forgetTimeout()
	}
	if !c.in.ready() {
		c.readInPlace(source)
	}
	if c.want&Readable != 0 {
		c.startReader()
	}
}

func (c *Conn) readInPlace(source interruptible) {
	raw, err := source.SyscallConn()
	if err != nil {
		return
	}
	k := newChunk(maxRead)
	n, err := readNow(source, raw, k.buf)
	k.data = k.buf[:n]
	c.in.add(k)
	if Failed(err) {
		c.in.err = connError(c.missedReset(err))
	}
}
