package evloop

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/evloop/evloop/internal/datagram"
	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/transport"
)

// ErrTruncated comes with the start of a datagram that was longer than [UDP.SetMaxSize] allows.
var ErrTruncated = errors.New("evloop: datagram was truncated")

// datagramsPerEvent keeps one busy socket from starving the rest of the loop.
const datagramsPerEvent = 64

// UDP is a UDP socket, connected or not. It is active, and keeps the loop alive, while
// it is receiving. Datagrams that are still to be sent keep the loop alive in any case.
//
// It serves many peers, so neither an error nor a callback's panic closes it.
type UDP struct {
	handle
	socket   datagram.Socket
	fd       int // the socket's, or -1
	router   datagram.Router
	closing  bool // Close was called, or the socket has closed
	faults   logLimiter
	shortage *shortage

	udpReceiver
	udpSender
}

// udpReceiver is the receiving half of a UDP.
type udpReceiver struct {
	onDatagram func([]byte, netip.AddrPort, error)
	current    *datagram.Incoming // the one that onDatagram is being called with
	maxSize    int
	paused     bool
	kept       []datagram.Incoming // the rest of a batch that Pause or a panic cut short
	unreported error               // the latest that the kernel gave
	scheduled  bool                // those two have a delivery in the pending queue
}

// udpShared is what all the UDP sockets of a loop share.
type udpShared struct {
	datagram.Buffers
	sends sync.Pool
}

// ListenUDP binds a socket to address. Networks and addresses are those of
// [net.ListenPacket], for udp, udp4 and udp6. Port 0 suits a socket that only sends.
func (l *Loop) ListenUDP(network, address string) (*UDP, error) {
	l.checkOwner("ListenUDP")
	if !l.isOpen() {
		return nil, ErrClosed
	}
	if err := datagram.CheckNetwork(network); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	if l.sim != nil {
		socket, err := l.sim.host.ListenUDP(network, address)
		if err != nil {
			return nil, err
		}
		return l.newUDP(socket), nil
	}
	conn, err := net.ListenPacket(network, address)
	if err != nil {
		return nil, oserr.Match(err)
	}
	return l.adoptOwnUDP(conn.(*net.UDPConn))
}

// DialUDP gives done a socket that is connected to address: it receives from there
// alone, and hears when the peer is unreachable. Networks and addresses are those of
// [net.Dial], and names are resolved off the loop. With a nil done it is closed again.
func (l *Loop) DialUDP(ctx context.Context, network, address string, done func(*UDP, error)) {
	if err := cmp.Or(l.checkStart(ctx, "DialUDP"), datagram.CheckNetwork(network)); err != nil {
		failRequest(l, done, err)
		return
	}
	if l.sim != nil {
		l.sim.dialUDP(ctx, network, address, done)
		return
	}
	connect := func(running context.Context) (net.Conn, error) {
		conn, err := l.connect(running, network, address)
		if err != nil && running.Err() != nil && ctx.Err() == nil {
			err = ErrClosed // a shutdown cut it off
		}
		return conn, err
	}
	startJob(ctx, l, noLane, site{"DialUDP", funcPC(done)}, connect, func(conn net.Conn, err error) {
		switch {
		case done == nil && err == nil:
			_ = conn.Close() // never used
		case done == nil:
			l.logUnclaimed(site{kind: "DialUDP"}, err)
		case err == nil:
			done(l.adoptOwnUDP(conn.(*net.UDPConn)))
		case !l.isOpen():
			done(nil, ErrClosed)
		default:
			done(nil, err)
		}
	})
}

// AdoptUDP takes over a socket with its options and waiting datagrams, such as one from
// [net.ListenMulticastUDP]. On success conn must not be used again, and on failure it is
// left as it was.
func (l *Loop) AdoptUDP(conn *net.UDPConn) (*UDP, error) {
	l.checkOwner("AdoptUDP")
	require(conn != nil, "AdoptUDP", "connection")
	if l.sim != nil {
		return nil, errSimulated("AdoptUDP")
	}
	if !l.isOpen() {
		return nil, ErrClosed
	}
	socket, err := datagram.Adopt(conn, &l.sharedUDP().Buffers)
	if err != nil {
		return nil, fmt.Errorf("evloop: AdoptUDP: %w", err)
	}
	return l.newUDP(socket), nil
}

// adoptOwnUDP is AdoptUDP for a socket that nobody else will close.
func (l *Loop) adoptOwnUDP(conn *net.UDPConn) (*UDP, error) {
	u, err := l.AdoptUDP(conn)
	if err != nil {
		_ = conn.Close() // never used
	}
	return u, err
}

func (l *Loop) newUDP(socket datagram.Socket) *UDP {
	u := &UDP{handle: l.newHandle(), socket: socket, fd: socket.Descriptor()}
	l.sharedUDP()
	u.router.Addrs, u.maxSize = socket.Addrs(), datagram.MaxSize
	if u.fd >= 0 {
		l.claim(u.fd, u)
	} else {
		l.registry.add(u)
	}
	socket.Start(l.newNotifier(u))
	return u
}

func (l *Loop) sharedUDP() *udpShared {
	if l.udp == nil {
		l.udp = new(udpShared)
	}
	return l.udp
}

// LocalAddr returns the address that the socket is bound to, also after closing.
func (u *UDP) LocalAddr() netip.AddrPort { return u.router.Local }

// RemoteAddr returns a connected socket's peer, and otherwise the zero address.
func (u *UDP) RemoteAddr() netip.AddrPort { return u.router.Remote }

// Control calls fn with the socket's descriptor, to get or set socket options, and
// returns its error. The descriptor stays the socket's: fn must not keep or close it.
func (u *UDP) Control(fn func(fd int) error) error {
	u.loop.checkOwner("UDP.Control")
	require(fn != nil, "Control", "callback")
	if u.closed {
		return ErrClosed
	}
	return u.socket.Control(fn)
}

// OnDatagram starts receiving, or replaces the function that gets each datagram. p may
// be empty, and is valid during the call only. An IPv4 sender has an IPv4 address, also
// on a dual-stack socket.
//
// With [ErrTruncated], p is the start of the datagram. With any other error there is no
// datagram: a connected socket gets [syscall.ECONNREFUSED], say, after sending to a
// closed port. Receiving goes on in either case.
func (u *UDP) OnDatagram(fn func(p []byte, from netip.AddrPort, err error)) {
	u.loop.checkOwner("UDP.OnDatagram")
	require(fn != nil, "OnDatagram", "callback")
	if !u.closing {
		u.onDatagram = fn
		u.updateInterest()
	}
}

// ReplySource returns, inside OnDatagram, the local address that a reply should leave
// from: the one that the datagram was sent to. Keep it for [UDP.SendFrom] to reply later.
// For a broadcast or multicast it is an address of the interface, or zero, which leaves
// the choice to the kernel. Outside the callback it is zero.
func (u *UDP) ReplySource() netip.Addr {
	u.loop.checkOwner("UDP.ReplySource")
	if u.current == nil {
		return netip.Addr{}
	}
	return u.router.ReplySource(u.current)
}

// SetMaxSize cuts datagrams that are longer than n bytes, and delivers them with
// [ErrTruncated]. With zero or less, as at first, every datagram arrives whole.
func (u *UDP) SetMaxSize(n int) {
	u.loop.checkOwner("UDP.SetMaxSize")
	u.maxSize = n
	if n <= 0 {
		u.maxSize = datagram.MaxSize
	}
}

// Pause stops receiving. Datagrams wait in the kernel, which drops those it has no room for.
func (u *UDP) Pause() {
	u.loop.checkOwner("UDP.Pause")
	u.paused = true
	u.updateInterest()
}

// Resume undoes Pause.
func (u *UDP) Resume() {
	u.loop.checkOwner("UDP.Resume")
	u.paused = false
	u.updateInterest()
	u.scheduleKept()
}

// Close stops receiving, sends what is queued, and closes the socket. If the kernel
// takes nothing for [Options.CloseTimeout], the remaining sends and OnClose get
// [os.ErrDeadlineExceeded]. It returns [ErrClosed] the second time.
func (u *UDP) Close() error {
	u.loop.checkOwner("UDP.Close")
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
	if u.fd >= 0 {
		l.unclaim(u.fd)
	}
	u.socket.Close()
	u.finish(cause)
	u.backlog.stop()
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

// updateInterest tells the loop and the poller what the socket is waiting for.
func (u *UDP) updateInterest() {
	if u.closed {
		return
	}
	u.setActive(u.receiving())
	var want Events
	if u.active {
		want = Readable
	}
	if u.blocked() {
		want |= Writable
	}
	poll := u.socket.Want(transport.Events(u.shortage.allow(want)))
	if u.fd < 0 {
		return
	}
	if err := u.loop.setInterest(u.fd, Events(poll)); err != nil {
		u.abort(err)
	}
}

// endpointClosed never comes, since a datagram socket closes at once.
func (u *UDP) endpointClosed() {}

// awaitBuffers stops polling one direction for a while. See shortage.
func (u *UDP) awaitBuffers(direction Events) {
	if u.shortage == nil {
		u.shortage = u.loop.newShortage(u.updateInterest)
	}
	u.shortage.mute(direction)
	u.updateInterest()
}

// complain logs an error that no callback is there to be told of.
func (u *UDP) complain(message string, err error) {
	u.faults.log(u.loop, message, "socket", u.router.Local, err)
}

func (u *UDP) receiving() bool { return u.onDatagram != nil && !u.paused && !u.closing }

// receive handles a readable event. Anything kept goes first, from the pending queue.
func (u *UDP) receive() {
	for left := datagramsPerEvent; left > 0 && u.receiving() && u.kept == nil; {
		inbox := u.loop.udp.Inbox()
		n, err := u.socket.Receive(inbox)
		switch {
		case err == nil || errors.Is(err, syscall.EAGAIN):
		case errors.Is(err, syscall.ENOBUFS):
			u.awaitBuffers(Readable)
		default:
			u.report(err)
		}
		if n > 0 && !u.blocked() { // input must not keep a datagram waiting for ever
			u.shortage.progress()
		}
		u.deliver(inbox[:n], true)
		u.sendGathered() // the peers can work on their replies meanwhile
		if n < len(inbox) {
			return
		}
		left -= n
		u.loop.udp.GrowInbox()
	}
}

// deliver calls OnDatagram for as long as the socket is receiving, and keeps the rest.
func (u *UDP) deliver(batch []datagram.Incoming, lent bool) {
	defer func() { // also when a panic leaves the run
		u.current = nil
		if len(batch) == 0 || u.closing {
			return
		}
		for _, d := range batch {
			if lent {
				d.Data = bytes.Clone(d.Data)
			}
			u.kept = append(u.kept, d)
		}
		u.scheduleKept()
	}()
	for len(batch) > 0 && u.receiving() {
		p, from, size := batch[0].Data, batch[0].From, min(len(batch[0].Data), u.maxSize)
		u.current = &batch[0]
		batch = batch[1:]
		var err error
		if size < len(p) {
			err = ErrTruncated
		}
		if u.router.Connected() {
			from = u.router.Remote // with its zone as the application spelled it
		}
		u.loop.invoke(funcPC(u.onDatagram), func() { u.onDatagram(p[:size:size], from, err) })
	}
}

// report passes on an error that belongs to the socket, and not to a datagram at hand.
func (u *UDP) report(err error) {
	err = u.router.OpError("read", u.router.Remote, err)
	if u.onDatagram == nil || u.closing {
		u.complain("evloop: UDP socket received an error", err)
		return
	}
	u.unreported = err
	u.scheduleKept()
}

func (u *UDP) scheduleKept() {
	if !u.scheduled && u.receiving() && (u.kept != nil || u.unreported != nil) {
		u.scheduled = true
		u.later(u.deliverKept)
	}
}

func (u *UDP) deliverKept() {
	kept := u.kept
	u.kept, u.scheduled = nil, false
	defer u.scheduleKept() // a panic may have left the error behind
	u.deliver(kept, false)
	if err := u.unreported; err != nil && u.receiving() {
		u.unreported = nil
		u.loop.invoke(funcPC(u.onDatagram), func() { u.onDatagram(nil, u.router.Remote, err) })
	}
}
