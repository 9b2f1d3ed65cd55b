// Package seam is how package evsim makes and drives loops, which package evloop does not
// offer in public. The first implements Host, and the second Loop.
package seam

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/datagram"
	"github.com/evloop/evloop/internal/goid"
	"github.com/evloop/evloop/internal/transport"
)

// NewLoop is set by package evloop, whose types cannot be named here. Its type is
//
//	func(*evloop.Options, Host, *World) (*evloop.Loop, Loop, error)
var NewLoop any

// World is what the loops of one simulation share. They take turns, so they need only one
// set of buffers to read into.
type World struct {
	Epoch   time.Time
	Elapsed atomic.Int64   // since Epoch
	Runner  atomic.Uintptr // the goroutine that is running the simulation, or 0
	Runs    uint64         // counts the times that one has begun to

	Read, Spare []byte
}

// BeginRun makes the caller the Runner.
func (w *World) BeginRun() {
	w.Runs++
	w.Runner.Store(goid.Current())
}

// A Network stands in for the system's. Its errors are those of package net.
type Network interface {
	Listen(network, address string) (transport.Listener, error)
	// Dial calls done later, outside any turn, unless it fails at once or abandon is called.
	Dial(network, address string, done func(transport.Connection, error)) (abandon func(), err error)
	ListenUDP(network, address string) (datagram.Socket, error)
	DialUDP(network, address string) (datagram.Socket, error)
	LookupHost(name string) ([]netip.Addr, error)
	LookupAddr(addr string) ([]string, error)
}

// A Host is the simulation as one loop sees it.
type Host interface {
	Network
	// Wake asks for a turn. Any goroutine may call it.
	Wake()
	// WakeInTurn is a quicker Wake, for the code that has the simulation's turn.
	WakeInTurn()
	// InTurn reports whether the caller is that code, or nothing is running.
	InTurn() bool
	// StartJob has job performed and then reported, both outside any turn of the loop.
	StartJob(job Job)
	// FinishJobs does that now, for all the jobs that have been started.
	FinishJobs()
}

// A Job is work to be done off the loop.
type Job interface {
	// Perform may block or call runtime.Goexit, but does not panic.
	Perform()
	Report()
	// String says whose work it is.
	String() string
}

// A Loop is a simulated loop as its host sees it.
type Loop interface {
	// Turn calls start, unless it is nil, and runs the loop until it would sleep or return.
	Turn(start func() error) Outcome
	// HasCaller reports whether it is called from the loop's turn.
	HasCaller() bool
	// NoticeCancellations acts on the contexts, not of the loop's making, that have ended.
	NoticeCancellations()
	// Close is the loop's own, but returns only a panic. With quiet it logs nothing.
	Close(quiet bool) error
	// Halt makes sure that no further callback begins. It may be called during a turn.
	Halt()
	// Release frees what a halted loop holds, except the goroutines of suspended tasks, and
	// reports whether there are any. No turn or job may be in progress.
	Release() (hasTasks bool)
	// Unwind ends those goroutines.
	Unwind()
}

// Never is the deadline of a loop that has no timer to wait for.
const Never = time.Duration(1<<63 - 1)

// Outcome is how a turn ended.
type Outcome struct {
	Err      error         // the start failed, a callback panicked, or the loop would not rest
	Deadline time.Duration // of its next timer, since the epoch
	Watching bool          // it depends on a context that is not of its making
	Stopped  bool          // by Stop, or at the end of a shutdown
	CutOff   bool          // whose grace period ran out
}
