package evloop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/portshare"
	"github.com/evloop/evloop/internal/sys"
)

const (
	acceptsPerEvent  = 64 // so that a flood of clients does not starve the connected ones
	minAcceptBackoff = 5 * time.Millisecond
	maxAcceptBackoff = 250 * time.Millisecond
	complaintGap     = 10 * time.Second
)

// Listener accepts connections. When the process runs out of descriptors it logs
// that, leaves new clients waiting in the kernel, and tries again. Closing it leaves
// the accepted streams open.
type Listener struct {
	handle
	socket   acceptSource
	shared   *portshare.Port[accepted] // if not nil, it gets the connections
	addr     net.Addr
	port     uint16
	wildcard bool        // each connection has a local address of its own
	lastIP   *netip.Addr // the latest of those, which the next is likely to share
	tuned    bool        // connections inherit their socket options
	onAccept func(*Stream)
	tls      *tlsAcceptor

	conns, maxConns int
	stopped         bool // Close was called; the close callback waits for handshakes
	cause           error
	backoff         time.Duration
	retry           *Timer
	acceptFaults    complaints
}

// An acceptSource is where a listener's connections come from.
type acceptSource interface {
	accept() (fd int, peer netip.AddrPort, err error)
	// setOpen sets whether the listener is told when there are some.
	setOpen(bool) error
	close(orderly bool)
}

// listeningSocket is the usual acceptSource.
type listeningSocket struct {
	loop     *Loop
	fd       int
	original net.Listener // of a Unix socket, kept because closing it removes the path
}

func (s *listeningSocket) accept() (int, netip.AddrPort, error) { return sys.Accept(s.fd) }

func (s *listeningSocket) setOpen(open bool) error {
	if open {
		return s.loop.setInterest(s.fd, Readable)
	}
	return s.loop.setInterest(s.fd, 0)
}

func (s *listeningSocket) close(bool) {
	s.loop.unclaim(s.fd)
	_ = unix.Close(s.fd) // a listening socket has no error to report
	if s.original != nil {
		_ = s.original.Close() // its first owner may have closed it too
	}
}

// Listen listens on address and calls onAccept with each connection. Networks and
// addresses are those of [net.Listen], for tcp and unix. A host name is resolved
// within the call, which blocks the loop; an IP address is not.
func (l *Loop) Listen(network, address string, onAccept func(*Stream)) (*Listener, error) {
	require(onAccept != nil, "Listen", "callback")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if ports := l.streams.ports; ports != nil {
		return ports.join(l, portKey{network: network, address: address}, onAccept)
	}
	socket, err := bind(network, address)
	if err != nil {
		return nil, err
	}
	ln, err := l.Serve(socket, onAccept)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	ln.tuned = sys.InheritsOptions
	return ln, nil
}

// bind returns a listening socket that has the options meant for its connections.
func bind(network, address string) (net.Listener, error) {
	if err := checkStreamNetwork(network); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // its sockets do not pass their options on
	if network != "unix" {
		config.Control = func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(fd uintptr) { sys.Tune(int(fd)) })
		}
	}
	return config.Listen(context.Background(), network, address)
}

// Serve is [Loop.Listen] for a TCP or Unix listener that exists already. On success
// it belongs to the loop, and must not be used again.
func (l *Loop) Serve(socket net.Listener, onAccept func(*Stream)) (*Listener, error) {
	require(socket != nil, "Serve", "listener")
	require(onAccept != nil, "Serve", "callback")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if ports := l.streams.ports; ports != nil {
		return ports.join(l, portKey{socket: socket}, onAccept)
	}
	fd, err := detach(socket, socket.Addr())
	if err != nil {
		return nil, fmt.Errorf("evloop: Serve: %w", err)
	}
	own := &listeningSocket{loop: l, fd: fd}
	ln := l.newListener(own, socket.Addr(), onAccept)
	l.claim(fd, ln)
	if err := own.setOpen(true); err != nil {
		own.close(false)
		return nil, fmt.Errorf("evloop: Serve: %w", err)
	}
	if _, ok := ln.addr.(*net.TCPAddr); ok {
		_ = socket.Close() // the socket lives on in fd
	} else {
		own.original = socket
	}
	ln.setActive(true)
	return ln, nil
}

func (l *Loop) newListener(socket acceptSource, addr net.Addr, onAccept func(*Stream)) *Listener {
	ln := &Listener{handle: l.newHandle(), socket: socket, addr: addr, onAccept: onAccept}
	ln.retry = l.newInternalTimer(realTimeTimer, ln.resume)
	if tcp, ok := addr.(*net.TCPAddr); ok {
		ln.port, ln.wildcard = uint16(tcp.Port), tcp.IP.IsUnspecified()
	}
	return ln
}

// Addr returns the address listened on, also after closing.
func (ln *Listener) Addr() net.Addr { return ln.addr }

// SetMaxConns caps the listener's open connections, handshakes included. Further
// clients wait in the kernel's queue. Zero or less means no cap.
func (ln *Listener) SetMaxConns(n int) {
	ln.maxConns = n
	ln.updateInterest()
}

// Close stops listening, and removes a Unix socket's path. See [Handle].
func (ln *Listener) Close() error {
	if ln.stopped {
		return ErrClosed
	}
	ln.abort(nil)
	return nil
}

func (ln *Listener) closeIntake() { ln.abort(nil) }

func (ln *Listener) abort(cause error) {
	if ln.stopped {
		return
	}
	ln.stopped, ln.cause = true, cause
	ln.setActive(false)
	ln.retry.Stop()
	ln.socket.close(cause == nil)
	if ln.tls != nil {
		ln.tls.stop()
	}
	ln.finishIfIdle()
}

func (ln *Listener) finishIfIdle() {
	if ln.stopped && (ln.tls == nil || ln.tls.handshakes == 0) {
		ln.finish(ln.cause)
	}
}

func (ln *Listener) site() site { return site{"listener", funcPC(ln.onAccept)} }

func (ln *Listener) accepting() bool {
	return !ln.stopped && !ln.retry.active && (ln.maxConns <= 0 || ln.conns < ln.maxConns) &&
		(ln.tls == nil || ln.tls.handshakes < ln.loop.opts.MaxHandshakes) && (ln.shared == nil || !ln.shared.Full())
}

func (ln *Listener) updateInterest() {
	if ln.stopped {
		return
	}
	if err := ln.socket.setOpen(ln.accepting()); err != nil {
		ln.backOff(err)
	}
}

func (ln *Listener) connectionEnded() {
	ln.conns--
	ln.updateInterest()
}

func (ln *Listener) ready(Events) {
	for i := 0; i < acceptsPerEvent && ln.accepting(); i++ {
		fd, peer, err := ln.socket.accept()
		switch {
		case err == nil:
			ln.backoff = 0
			ln.take(fd, peer)
		case errors.Is(err, unix.EAGAIN):
			return
		case errors.Is(err, unix.ECONNABORTED) || errors.Is(err, unix.EINTR):
		default:
			ln.backOff(os.NewSyscallError("accept", err))
		}
	}
	ln.updateInterest()
}

// backOff pauses accepting. The listener stays readable, so going on would spin.
func (ln *Listener) backOff(err error) {
	ln.backoff = min(max(2*ln.backoff, minAcceptBackoff), maxAcceptBackoff)
	ln.retry.Reset(ln.backoff)
	ln.complain(&ln.acceptFaults, "evloop: cannot accept; retrying", err)
}

// resume ends the pause that backOff began.
func (ln *Listener) resume() {
	if ln.tls != nil {
		ln.tls.retryWaiting(ln)
	}
	ln.updateInterest()
}

// take serves an accepted socket.
func (ln *Listener) take(fd int, peer netip.AddrPort) {
	if ln.shared != nil {
		ln.shared.Push(accepted{fd, peer})
		return
	}
	ln.conns++
	state := socketState(ln.addr)
	if state&isTCP != 0 && !ln.tuned {
		sys.Tune(fd)
	}
	if ln.tls != nil {
		ln.tls.handshake(ln, accepted{fd, peer})
		return
	}
	s := ln.loop.newStream(fd, state)
	s.peer = peer
	if ln.wildcard {
		if ip := sys.LocalIP(fd); ln.lastIP == nil || *ln.lastIP != ip {
			ln.lastIP = new(ip)
		}
		s.localIP = ln.lastIP
	} else if state&isTCP == 0 {
		if path := sys.PeerPath(fd); path != "" {
			s.extras().remote = &net.UnixAddr{Net: "unix", Name: path}
		}
	}
	ln.loop.invoke(funcPC(ln.onAccept), func() { ln.announce(s) })
}

// announce hands s to the application, inside a callback.
func (ln *Listener) announce(s *Stream) {
	s.listener = ln
	s.state |= throttles
	defer s.abortOnPanic()
	ln.onAccept(s)
}

// complaints keeps a fault that clients can repeat at will from flooding the log.
type complaints struct {
	next    instant
	skipped int
}

func (ln *Listener) complain(c *complaints, message string, err error) {
	c.log(ln.loop, message, "listener", ln.addr, err)
}

// log warns of err, which befell the kind of handle that is bound to addr.
func (c *complaints) log(l *Loop, message, kind string, addr fmt.Stringer, err error) {
	now := l.clock.real()
	if now < c.next {
		c.skipped++
		return
	}
	l.logger().Warn(message, kind, addr, "error", err, "unlogged", c.skipped)
	*c = complaints{next: now.add(complaintGap)}
}
