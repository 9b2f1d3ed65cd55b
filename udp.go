package evloop

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// UDP is a UDP socket, connected or not. It is active, and keeps the loop alive, while
// it is receiving. Datagrams that are still to be sent keep the loop alive in any case.
//
// It serves many peers, so neither an error nor a callback's panic closes it.
type UDP struct {
	handle
	fd            int
	ipv6          bool
	local, remote netip.AddrPort
	closing       bool // Close was called, or the socket has closed
	faults        complaints
	shortage      *shortage

	udpReceiver
	udpSender
}

// udpShared is what all the UDP sockets of a loop share.
type udpShared struct {
	batcher sys.Batcher
	inbox   []sys.Incoming // lent to each socket in turn
	outbox  [sys.MaxBatch]sys.Outgoing
	sends   sync.Pool
}

// ListenUDP binds a socket to address. Networks and addresses are those of
// [net.ListenPacket], for udp, udp4 and udp6. Port 0 suits a socket that only sends.
func (l *Loop) ListenUDP(network, address string) (*UDP, error) {
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if err := checkUDPNetwork(network); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	conn, err := net.ListenPacket(network, address)
	if err != nil {
		return nil, err
	}
	return l.adoptOwnUDP(conn.(*net.UDPConn))
}

// DialUDP gives done a socket that is connected to address: it receives from there
// alone, and hears when the peer is unreachable. Networks and addresses are those of
// [net.Dial], and names are resolved off the loop. With a nil done it is closed again.
func (l *Loop) DialUDP(ctx context.Context, network, address string, done func(*UDP, error)) {
	if err := cmp.Or(l.checkStart(ctx, "DialUDP"), checkUDPNetwork(network)); err != nil {
		failRequest(l, done, err)
		return
	}
	connect := func(ctx context.Context) (net.Conn, error) { return l.connect(ctx, network, address) }
	startJob(ctx, l, noLane, site{"DialUDP", funcPC(done)}, connect, func(conn net.Conn, err error) {
		switch {
		case done == nil && err == nil:
			_ = conn.Close() // never used
		case done == nil:
		case err == nil:
			done(l.adoptOwnUDP(conn.(*net.UDPConn)))
		case !l.isOpen():
			done(nil, ErrClosed)
		default:
			done(nil, err)
		}
	})
}

func checkUDPNetwork(network string) error {
	switch network {
	case "udp", "udp4", "udp6":
		return nil
	}
	return fmt.Errorf("%w: a UDP socket's is udp, udp4 or udp6", net.UnknownNetworkError(network))
}

// AdoptUDP takes over a socket with its options and waiting datagrams, such as one from
// [net.ListenMulticastUDP]. On success conn is closed, and on failure left as it was.
func (l *Loop) AdoptUDP(conn *net.UDPConn) (*UDP, error) {
	require(conn != nil, "AdoptUDP", "connection")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	fd, err := dupNonblocking(conn)
	if err != nil {
		return nil, fmt.Errorf("evloop: AdoptUDP: %w", err)
	}
	u := &UDP{handle: l.newHandle(), fd: fd, ipv6: sys.IsIPv6(fd)}
	u.local, u.remote, u.maxSize = udpAddrPort(conn.LocalAddr()), udpAddrPort(conn.RemoteAddr()), sys.MaxDatagram
	_ = conn.Close() // the socket lives on in fd
	if l.udp == nil {
		l.udp = new(udpShared)
	}
	l.claim(fd, u)
	return u, nil
}

// adoptOwnUDP is AdoptUDP for a socket that nobody else will close.
func (l *Loop) adoptOwnUDP(conn *net.UDPConn) (*UDP, error) {
	u, err := l.AdoptUDP(conn)
	if err != nil {
		_ = conn.Close() // never used
	}
	return u, err
}

func udpAddrPort(addr net.Addr) netip.AddrPort {
	udp, _ := addr.(*net.UDPAddr) // nil gives the zero address
	return unmapped(udp.AddrPort())
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// LocalAddr returns the address that the socket is bound to, also after closing.
func (u *UDP) LocalAddr() netip.AddrPort { return u.local }

// RemoteAddr returns a connected socket's peer, and otherwise the zero address.
func (u *UDP) RemoteAddr() netip.AddrPort { return u.remote }

// Control calls fn with the socket's descriptor, to get or set socket options, and
// returns its error. The descriptor stays the socket's: fn must not keep or close it.
func (u *UDP) Control(fn func(fd int) error) error {
	require(fn != nil, "Control", "callback")
	if u.closed {
		return ErrClosed
	}
	return fn(u.fd)
}

// Close stops receiving, sends what is queued, and closes the socket. If the kernel
// takes nothing for [Options.CloseTimeout], the remaining sends and OnClose get
// [os.ErrDeadlineExceeded]. It returns [ErrClosed] the second time.
func (u *UDP) Close() error {
	if u.closing {
		return ErrClosed
	}
	u.closing = true
	u.send()
	return nil
}

func (u *UDP) abort(cause error) {
	if u.closed {
		return
	}
	l := u.loop
	if n := u.queue.Len(); n > 0 {
		l.noteLoss("evloop: Close dropped datagrams (%d on the first such socket): %w", n, cause)
	}
	for u.queue.Len() > 0 {
		u.dequeue().complete(cause)
	}
	u.closing, u.udpReceiver = true, udpReceiver{}
	l.unclaim(u.fd)
	_ = unix.Close(u.fd) // a UDP socket has no error left to report
	u.finish(cause)
	u.setBlocked(false)
	u.shortage.stop()
	if u.deadline != nil {
		u.deadline.Stop()
	}
}

func (u *UDP) site() site { return site{"UDP socket", funcPC(u.onDatagram)} }

func (u *UDP) ready(events Events) {
	if events&Writable != 0 {
		u.send()
	}
	if events&Readable != 0 {
		u.receive()
	}
}

// update tells the loop and the poller what the socket is waiting for.
func (u *UDP) update() {
	if u.closed {
		return
	}
	var want Events
	if u.setActive(u.receiving()); u.active {
		want = Readable
	}
	if u.blocked() {
		want |= Writable
	}
	if err := u.loop.setInterest(u.fd, u.shortage.allow(want)); err != nil {
		u.abort(err)
	}
}

// awaitBuffers stops polling one direction for a while. See shortage.
func (u *UDP) awaitBuffers(direction Events) {
	if u.shortage == nil {
		u.shortage = u.loop.newShortage(u.update)
	}
	u.shortage.mute(direction)
	u.update()
}

// opError describes a failure as package net does.
func (u *UDP) opError(op string, peer netip.AddrPort, err error) error {
	if _, bare := err.(unix.Errno); bare { //nolint:errorlint // one that is wrapped has its name
		err = os.NewSyscallError(op, err)
	}
	e := &net.OpError{Op: op, Net: "udp", Source: net.UDPAddrFromAddrPort(u.local), Err: err}
	if peer.IsValid() {
		e.Addr = net.UDPAddrFromAddrPort(peer)
	}
	return e
}

// complain logs an error that no callback is there to be told of.
func (u *UDP) complain(message string, err error) {
	u.faults.log(u.loop, message, "socket", u.local, err)
}
