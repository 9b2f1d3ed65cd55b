package evloop

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/portshare"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

const (
	acceptsPerEvent  = 64 // so that a flood of clients does not starve the connected ones
	minAcceptBackoff = 5 * time.Millisecond
	maxAcceptBackoff = 250 * time.Millisecond
)

// Listener accepts connections. When the process runs out of descriptors it logs
// that, leaves new clients waiting in the kernel, and tries again. Closing it leaves
// the accepted streams open.
type Listener struct {
	handle
	socket   transport.Listener
	shared   *portshare.Port[transport.Connection] // if not nil, it gets the connections
	origin   *origin                               // of the latest connection, which the next is likely to share
	onAccept func(*Stream)

	tls        *tls.Config
	handshakes queue.List[*handshake] // all that are not over
	waiting    queue.FIFO[*handshake] // for one of the MaxHandshakes places
	begun      int                    // that have one

	unidentified map[*Stream]*job // clients whose wrapper is reading a header, or shaking hands

	duplicated *atomic.Bool           // File has been called, by any loop on the port, so Close may be a hand-over
	given      bool                   // to Serve, so it may have come from another process
	held       []transport.Connection // accepted ahead of that Close, and still to be served

	conns, maxConns int
	stopped         bool      // the socket is closed; the close callback waits for handshakes
	closing         keepAlive // while the socket takes time to close
	cause           error

	backoff                       time.Duration
	retry                         *Timer
	acceptFaults, handshakeFaults logLimiter
}

// Listen listens on address and calls onAccept with each connection. Networks and
// addresses are those of [net.Listen], for tcp and unix. A host name is resolved
// within the call, which blocks the loop; an IP address is not.
func (l *Loop) Listen(network, address string, onAccept func(*Stream)) (*Listener, error) {
	l.checkOwner("Loop.Listen")
	require(onAccept != nil, "Listen", "callback")
	return l.listen(portKey{network: network, address: address}, onAccept)
}

// Serve is [Loop.Listen] for a listener of any kind that exists already. On success it
// belongs to the loop, and must not be used again. Its connections are served as by
// [Loop.Adopt], and onAccept gets each once it knows its addresses and has finished any TLS
// handshake of its own, within [Options.HandshakeTimeout]. If the listener's Accept fails
// for good, the handle closes with that error.
func (l *Loop) Serve(socket net.Listener, onAccept func(*Stream)) (*Listener, error) {
	l.checkOwner("Loop.Serve")
	require(socket != nil, "Serve", "listener")
	require(onAccept != nil, "Serve", "callback")
	return l.listen(portKey{socket: socket}, onAccept)
}

// portKey says where to listen: on an address, or on a listener that exists.
type portKey struct {
	network, address string
	socket           net.Listener
}

// is does not panic for a listener of a type that has no ==, which its address then identifies.
func (k portKey) is(other portKey) bool {
	a, b := k.socket, other.socket
	if a == nil || b == nil || reflect.ValueOf(a).Comparable() {
		return k == other
	}
	return reflect.TypeOf(a) == reflect.TypeOf(b) && reflect.DeepEqual(a.Addr(), b.Addr())
}

func (k portKey) open() (transport.Listener, error) {
	if k.socket == nil {
		return transport.Listen(k.network, k.address)
	}
	socket, err := transport.FromListener(k.socket)
	if err != nil {
		return nil, fmt.Errorf("evloop: Serve: %w", err)
	}
	return socket, nil
}

func (l *Loop) listen(key portKey, onAccept func(*Stream)) (*Listener, error) {
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if ports := l.streams.ports; ports != nil {
		return ports.join(l, key, onAccept)
	}
	socket, err := l.openPort(key)
	if err != nil {
		return nil, err
	}
	return l.newListener(key, socket, onAccept), nil
}

func (l *Loop) openPort(key portKey) (transport.Listener, error) {
	switch {
	case l.sim == nil:
		return key.open()
	case key.socket != nil:
		return nil, errSimulated("Serve")
	}
	return l.sim.host.Listen(key.network, key.address)
}

func (l *Loop) newListener(key portKey, socket transport.Listener, onAccept func(*Stream)) *Listener {
	ln := &Listener{handle: l.newHandle(), socket: socket, onAccept: onAccept, given: key.socket != nil, duplicated: new(atomic.Bool)}
	ln.retry = l.newInternalTimer(realTimeTimer, ln.updateInterest)
	socket.Start(l.newNotifier(ln))
	if fd, ok := socket.Number(); ok {
		l.claim(fd, ln)
	} else {
		l.registry.add(ln)
	}
	ln.setActive(true)
	ln.updateInterest()
	return ln
}

// Addr returns the address listened on, also after closing.
func (ln *Listener) Addr() net.Addr { return ln.socket.Addr() }

// SetMaxConns caps the listener's open connections, handshakes included. Further
// clients wait in the kernel's queue. Zero or less means no cap.
func (ln *Listener) SetMaxConns(n int) {
	ln.loop.checkOwner("Listener.SetMaxConns")
	ln.maxConns = n
	ln.updateInterest()
}

// File returns a duplicate of the listening socket, which the caller must close. Unlike
// package net's, it is safe to put in cmd.ExtraFiles: starting the child leaves the socket
// non-blocking. The child passes it to [net.FileListener], and then to [Loop.Serve] or
// [Loop.ServeTLS]. Clients are not refused for as long as any duplicate is open.
//
// The error matches [errors.ErrUnsupported] if the listener is a wrapper, or if the system
// cannot pass sockets.
func (ln *Listener) File() (*os.File, error) {
	ln.loop.checkOwner("Listener.File")
	socket := ln.socket
	if source, shared := socket.(*portSource); shared {
		socket = source.port.acceptor.socket
	}
	sharer, ok := socket.(transport.Sharer)
	switch {
	case ln.stopped:
		return nil, ErrClosed
	case ln.loop.sim != nil:
		return nil, errSimulated("Listener.File")
	case !ok:
		return nil, fmt.Errorf("evloop: Listener.File: %w", errors.ErrUnsupported)
	}
	file, err := sharer.File()
	switch {
	case errors.Is(err, net.ErrClosed): // the group is shutting down
		return nil, ErrClosed
	case err != nil:
		return nil, fmt.Errorf("evloop: Listener.File: %w", err)
	}
	ln.duplicated.Store(true)
	return file, nil
}

// Close stops listening. It removes a Unix socket's path, unless a duplicate from
// [Listener.File] is still open, in any process. See [Handle].
//
// Clients in a handshake are dropped, unless File has been called or the socket of Serve is
// still open elsewhere. No successor can get the clients that this listener has already taken
// from the socket, so then they still reach onAccept, before the close callback.
func (ln *Listener) Close() error {
	ln.loop.checkOwner("Listener.Close")
	if ln.stopped {
		return ErrClosed
	}
	if (ln.given || ln.duplicated.Load()) && ln.loop.isOpen() {
		ln.handOver()
	} else {
		ln.abort(nil)
	}
	return nil
}

// handOver is closeIntake with no callback inside the call, if the socket has a successor.
func (ln *Listener) handOver() {
	switch socket := ln.socket.(type) {
	case *portSource:
		ln.held = socket.handOver()
	case transport.Drainer:
		ln.held = socket.Drain()
	}
	ln.stop(nil)
	if ln.clients() > 0 && !ln.duplicated.Load() && !transport.IsListening(ln.Addr()) {
		ln.abort(nil)
	}
	for range ln.held {
		ln.loop.Immediate(ln.takeNextHeld)
	}
}

// clients counts those that have left the socket and have yet to reach onAccept.
func (ln *Listener) clients() int { return ln.handshakes.Len() + len(ln.unidentified) + len(ln.held) }

func (ln *Listener) takeNextHeld() {
	if len(ln.held) == 0 { // the listener has been aborted
		return
	}
	defer ln.finishIfIdle()
	c := ln.held[0]
	ln.held = ln.held[1:]
	ln.take(c)
}

// closeIntake lets the handshakes go on, since their clients have been accepted.
func (ln *Listener) closeIntake() {
	if source, shared := ln.socket.(*portSource); shared && source.drain() {
		return
	}
	defer ln.stop(nil) // also when a callback's panic leaves the run
	ln.takeHeld()
}

// takeHeld stops a socket that accepts ahead, and serves the clients that it holds.
func (ln *Listener) takeHeld() {
	if d, ok := ln.socket.(transport.Drainer); ok && !ln.stopped {
		for _, c := range d.Drain() {
			ln.take(c)
		}
	}
}

func (ln *Listener) abort(cause error) {
	ln.stop(cause)
	ln.dropHeld()
	for h := range ln.handshakes.All() {
		h.stream.release(ErrClosed, false)
	}
	for s, wait := range ln.unidentified {
		s.release(ErrClosed, false)
		wait.cancel(ErrClosed)
	}
}

func (ln *Listener) dropHeld() {
	if len(ln.held) == 0 {
		return
	}
	for _, c := range ln.held {
		c.Discard(true)
	}
	ln.held = nil
	ln.finishIfIdle()
}

// stop closes the socket.
func (ln *Listener) stop(cause error) {
	if ln.stopped {
		return
	}
	ln.stopped, ln.cause = true, cause
	ln.setActive(false)
	ln.retry.Stop()
	if fd, ok := ln.socket.Number(); ok {
		ln.loop.unclaim(fd)
	}
	done := ln.socket.Close(cause == nil)
	if !done {
		ln.closing.start(ln, ln.site())
	}
	ln.finishIfIdle()
}

func (ln *Listener) endpointClosed() {
	ln.closing.stop()
	ln.finishIfIdle()
}

func (ln *Listener) finishIfIdle() {
	if ln.stopped && !ln.closed && ln.clients() == 0 && !ln.closing.inFlight() {
		ln.finish(ln.cause)
	}
}

func (ln *Listener) site() site { return site{"listener", funcPC(ln.onAccept)} }

func (ln *Listener) isCapped() bool { return ln.maxConns > 0 }

func (ln *Listener) accepting() bool {
	return !ln.stopped && !ln.retry.active && (!ln.isCapped() || ln.conns < ln.maxConns) &&
		ln.begun < ln.loop.opts.MaxHandshakes && (ln.shared == nil || !ln.shared.Full())
}

func (ln *Listener) updateInterest() {
	if ln.stopped {
		return
	}
	var want transport.Events
	if ln.accepting() {
		want = transport.Readable
	}
	want = ln.socket.Want(want)
	if fd, ok := ln.socket.Number(); ok {
		if err := ln.loop.setInterest(fd, Events(want)); err != nil {
			ln.backOff(err)
		}
	}
}

func (ln *Listener) connectionEnded() {
	ln.conns--
	if ln.isCapped() {
		ln.updateInterest()
	}
}

func (ln *Listener) ready(Events) {
	for i := 0; i < acceptsPerEvent && ln.accepting(); i++ {
		c, err := ln.socket.Accept()
		switch {
		case err == nil:
			ln.backoff = 0
			ln.take(c)
		case errors.Is(err, transport.ErrAgain):
			return
		case errors.As(err, new(transport.Ended)):
			ln.end(errors.Unwrap(err))
		default:
			ln.backOff(err)
		}
	}
	ln.updateInterest()
}

// end closes a listener whose socket will accept no more.
func (ln *Listener) end(err error) {
	if ln.onClose == nil {
		ln.loop.logger().Warn("evloop: the listener has failed", "listener", ln.Addr(), "error", err)
	}
	ln.stop(err)
}

// backOff pauses accepting. The listener stays readable, so going on would spin.
func (ln *Listener) backOff(err error) {
	ln.backoff = backoff.Next(ln.backoff, minAcceptBackoff, maxAcceptBackoff)
	ln.retry.Reset(ln.backoff)
	ln.acceptFaults.log(ln.loop, "evloop: cannot accept; retrying", "listener", ln.Addr(), err)
}

// take serves an accepted connection.
func (ln *Listener) take(c transport.Connection) {
	if ln.shared != nil {
		ln.shared.Push(c)
		return
	}
	ln.conns++
	from := ln.origin
	if c.Other != nil || c.Remote != nil {
		from = newOrigin(c, ln)
	} else if from == nil || from.local != c.Local {
		from = newOrigin(c, ln)
		ln.origin = from
	}
	s := ln.loop.newStream(c, from)
	if from.conn == nil || from.conn.Identified() {
		ln.admit(s)
	} else {
		ln.awaitIdentity(s, from.conn)
	}
}

// awaitIdentity admits s once its wrapper is ready, so that onAccept can ask who it is.
func (ln *Listener) awaitIdentity(s *Stream, conn *transport.Conn) {
	l := ln.loop
	work := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, l.opts.HandshakeTimeout)
		defer cancel()
		return conn.AwaitIdentity(ctx)
	}
	done := func(err error) {
		delete(ln.unidentified, s)
		defer ln.finishIfIdle()
		switch {
		case s.isReleased():
		case err == nil && l.isOpen():
			ln.admit(s)
		default:
			s.release(nil, false)
			ln.handshakeFaults.log(l, "evloop: a client's handshake failed", "listener", ln.Addr(), err)
		}
	}
	wait, err := l.startStep(noLane, site{"handshake", funcPC(ln.onAccept)}, work, done)
	if err != nil {
		done(err)
		return
	}
	if ln.unidentified == nil {
		ln.unidentified = make(map[*Stream]*job)
	}
	ln.unidentified[s] = wait
}

func (ln *Listener) admit(s *Stream) {
	if ln.tls != nil {
		ln.shakeHands(s)
	} else {
		ln.announce(s)
	}
}

// announce hands s to the application.
func (ln *Listener) announce(s *Stream) {
	s.SetThrottle(true)
	s.expectInput()
	s.invoke(funcPC(ln.onAccept), func() { ln.onAccept(s) })
}
