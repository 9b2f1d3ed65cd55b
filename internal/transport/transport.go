// Package transport is what carries a stream's bytes: a descriptor, TLS around another
// transport, or anything with blocking methods, served by goroutines.
// A transport knows nothing of the loop.
package transport

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// A Transport moves the bytes of one stream. Errors from the system are bare errno values.
type Transport interface {
	Endpoint
	Kind() Kind

	// Read returns the input that has arrived, in scratch or in memory of its own that
	// is valid until the next Read. The error, which may come with input, is ErrAgain
	// if there is none yet and io.EOF at the end.
	Read(scratch []byte) ([]byte, error)
	// Write offers the slices, of which none is empty, and returns how many bytes have
	// been handed to the system. It must not keep them. It may go to work on a copy and
	// count those bytes in a later call, so the next offer starts with what was not counted.
	Write(vec [][]byte) (int, error)
	// CloseWrite tells the peer that no more is coming. After ErrAgain, call it again
	// once the transport is writable.
	CloseWrite() error

	// Outstanding returns how many of the bytes that Write has counted are at a stage.
	Outstanding(Stage) int
	// Err returns a failure that came after the end of the input, when no Read is left
	// to report it.
	Err() error
	// Control calls fn with the descriptor beneath.
	Control(fn func(fd int) error) error

	// Close releases the transport. With reset, a peer that can be told sees a failure
	// and not an end. If it returns false, the notifier gets Closed when it has finished.
	Close(reset bool) (done bool)
}

// A Finisher is a transport that writes on a goroutine, and so needs to be told when
// the loop will not wait for it again.
type Finisher interface {
	// Finish makes Write work in place, with what the system takes without a wait.
	Finish()
}

// A Collector is a transport that counts bytes some time after the system has taken them.
type Collector interface {
	// Collect is a last Write that offers nothing new, and returns the count.
	Collect() int
}

// A Waiter is a transport for which the loop itself can wait.
type Waiter interface {
	// AwaitWritable blocks for up to d, or until Write may make progress.
	AwaitWritable(d time.Duration)
}

// A HandshakeCarrier is a transport that needs to know which bytes belong to a TLS
// handshake, whose length varies from run to run.
type HandshakeCarrier interface {
	SetHandshaking(on bool)
}

// A Detacher is a transport that can turn into an ordinary connection.
type Detacher interface {
	// Detach stands in for Close. It returns the connection, and the input that was
	// read from it and not yet returned by Read. After ErrAgain, call it again once the
	// transport is readable.
	Detach() (conn net.Conn, input []byte, err error)
}

// Kind says what a transport's peer can expect.
type Kind uint8

// The kinds.
const (
	Pipe   Kind = iota + 1 // or a terminal or a file: it is closed as soon as it has the bytes
	Unix                   // a connection whose peer has the bytes once they are written
	TCP                    // a connection whose bytes take time, and which can be reset
	Memory                 // a connection whose peer has read the bytes once they are written
)

// Stage is a part of the way that written bytes take.
type Stage uint8

// The stages. Each includes those before it.
const (
	Unsent      Stage = iota // still on this machine, and lost by a reset
	Undelivered              // not acknowledged by the peer's system
	Unread                   // not known to have been taken; it shows progress, and need not be exact
)

// ErrAgain means "not now": wait for the event and try again.
const ErrAgain = syscall.EAGAIN

// WouldBlock reports whether err only means "not now". See also OutOfBuffers.
func WouldBlock(err error) bool { return err == ErrAgain || OutOfBuffers(err) } //nolint:errorlint // bare

// Failed reports whether err is more than "not now".
func Failed(err error) bool { return err != nil && !WouldBlock(err) }

// OutOfBuffers reports whether the kernel is short of memory. No event announces the end of that.
func OutOfBuffers(err error) bool { return err != nil && errors.Is(err, syscall.ENOBUFS) }

// A Connection is a transport that no stream has taken yet. Any goroutine may hold it.
type Connection struct {
	// FD is the descriptor to poll, if there is one. It is a value so that a plain
	// socket needs no allocation of its own.
	FD FD
	// Other is the transport if FD is not.
	Other Transport
	// Remote is nil if FD has it. Both are nil for a pipe, and for a Conn, which has its own.
	Local, Remote net.Addr
	// Input has been read from it already.
	Input []byte
	// Lacks has the directions that it was not opened for.
	Lacks Events
	// Connecting says that FD has yet to be Connected.
	Connecting bool
}

// Discard closes a connection that no stream will take.
func (c Connection) Discard(reset bool) {
	if c.Other != nil {
		c.Other.Close(reset) // it has not been started, so it has nothing to wait for
	} else {
		c.FD.Close(reset)
	}
}
