package evloop

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/sys"
)

// udpSender is the sending half of a UDP.
type udpSender struct {
	queue     queue.List[*udpSend]
	buffered  int         // bytes in the queue
	gathering bool        // in the loop's list of things to flush
	backlog   udpBacklog  // begun while the kernel will take no more
	deadline  *Timer      // of a Close that has to wait
	zones     zoneIndexes // for destinations
}

// udpSend is a datagram, from Send until its done is called.
type udpSend struct {
	node   queue.Node[*udpSend]
	socket *UDP
	data   *buffer.Block
	peer   netip.AddrPort
	to     sys.Destination
	done   func(error)
	err    error
}

// udpBacklog keeps the loop alive while the socket waits to send.
type udpBacklog struct {
	request
	socket *UDP
}

func (b *udpBacklog) cancel(cause error) { b.socket.abort(cause) }

// Send is [UDP.SendTo] for a connected socket's peer.
func (u *UDP) Send(p []byte, done func(error)) { u.SendTo(p, u.remote, done) }

// SendTo queues a copy of p as one datagram, and never blocks. Datagrams are gathered,
// and leave in order before the loop sleeps and by the end of the tick.
//
// done gets nil once the kernel has taken the datagram, or why it did not, which
// affects no other: [syscall.EMSGSIZE], say, or [ErrQueueFull] past
// [Options.MaxUDPQueue]. With a nil done failures are logged, at a limited rate.
// If the kernel is out of buffers the datagram waits, and fails with [syscall.ENOBUFS]
// only if nothing could be sent for a quarter of a second.
func (u *UDP) SendTo(p []byte, to netip.AddrPort, done func(error)) {
	l := u.loop
	refusal := l.checkStart(context.Background(), "SendTo")
	if !l.allowWork() {
		return
	}
	s, ok := l.udp.sends.Get().(*udpSend)
	if !ok {
		s = new(udpSend)
	}
	s.node.Value, s.socket, s.peer, s.done = s, u, to, done
	if refusal == nil {
		s.to, refusal = u.admit(len(p), to)
	}
	if refusal != nil {
		u.sendGathered() // so that completions keep their order
		s.complete(refusal)
		return
	}
	s.data = l.streams.blocks.Append(nil, p)
	u.queue.PushBack(&s.node)
	u.buffered += len(p)
	if u.queue.Len() >= min(sys.MaxBatch, l.opts.MaxUDPQueue) || u.buffered >= gatherSize {
		u.sendGathered()
	} else if !u.gathering {
		u.gathering = true
		l.flushLater(u)
	}
}

// Queued returns the number of datagrams that the kernel has not yet taken.
func (u *UDP) Queued() int { return u.queue.Len() }

// admit returns where a datagram of the given size goes, or why it cannot.
func (u *UDP) admit(size int, peer netip.AddrPort) (to sys.Destination, err error) {
	ip := peer.Addr().Unmap()
	switch {
	case u.closing:
		return to, ErrClosed
	case size >= sys.MaxDatagram:
		return to, unix.EMSGSIZE
	case u.queue.Len() >= u.loop.opts.MaxUDPQueue:
		return to, ErrQueueFull
	case !ip.IsValid():
		return to, unix.EDESTADDRREQ
	case u.remote.IsValid() && unmapped(peer) != u.remote:
		return to, unix.EISCONN
	case u.remote.IsValid():
		return to, nil
	case !u.ipv6 && ip.Is6():
		return to, unix.EAFNOSUPPORT
	case !u.ipv6:
		return sys.Destination{IP: ip, Port: peer.Port()}, nil
	}
	zone, err := u.zones.index(ip.Zone())
	return sys.Destination{IP: netip.AddrFrom16(ip.As16()), Port: peer.Port(), Zone: zone}, err
}

func (u *UDP) flush() {
	u.gathering = false
	u.sendGathered()
}

func (u *UDP) sendGathered() {
	if u.queue.Len() > 0 && !u.blocked() {
		u.send()
	}
}

// send offers the kernel the queue, and takes a closing socket further.
func (u *UDP) send() {
	before := u.queue.Len()
	if u.sendQueue(); u.closed {
		return
	}
	left := u.queue.Len()
	u.setBlocked(left > 0)
	switch {
	case !u.closing:
	case left == 0:
		u.abort(nil)
	case u.deadline == nil:
		u.deadline = u.loop.newInternalTimer(realTimeTimer, func() { u.abort(os.ErrDeadlineExceeded) })
		fallthrough
	case left < before:
		u.deadline.Reset(u.loop.opts.CloseTimeout)
	}
	u.update()
}

// sendQueue returns when the queue is empty or the kernel is full.
func (u *UDP) sendQueue() {
	// A connected socket fails a send with the ICMP error of an earlier datagram, once.
	// So an error is the datagram's own only if it comes twice.
	var suspect error
	for u.queue.Len() > 0 {
		n, err := u.sendBatch()
		if suspect != nil && (n > 0 || err != suspect) { //nolint:errorlint // both are bare
			u.report(suspect)
			suspect = nil
		}
		switch {
		case err == nil:
		case outOfBuffers(err) && u.shortage.lasting():
			u.dequeue().complete(err) // it may be for good, and must not hold up the others
		case outOfBuffers(err):
			u.awaitBuffers(Writable)
			return
		case wouldBlock(err):
			return
		case suspect == nil && u.remote.IsValid():
			suspect = err
		default:
			u.dequeue().complete(err)
			suspect, u.zones = nil, nil // an interface may have come back with another index
		}
	}
}

// sendBatch completes the first n datagrams. An error is why the next was not sent.
func (u *UDP) sendBatch() (n int, err error) {
	shared := u.loop.udp
	batch := shared.outbox[:0]
	for s := u.queue.Front(); s != nil && len(batch) < cap(batch); s = s.Next() {
		batch = append(batch, sys.Outgoing{Data: s.Value.data.Bytes(), To: s.Value.to})
	}
	n, err = shared.batcher.Send(u.fd, batch)
	clear(batch)
	for range n {
		u.shortage.progress()
		u.dequeue().complete(nil)
	}
	return n, err
}

func (u *UDP) dequeue() *udpSend {
	s := u.queue.Front().Value
	u.queue.Remove(&s.node)
	u.buffered -= len(s.data.Bytes())
	u.loop.streams.blocks.Free(s.data)
	s.data = nil
	return s
}

func (u *UDP) blocked() bool { return u.backlog.group != nil }

func (u *UDP) setBlocked(blocked bool) {
	if blocked && !u.blocked() {
		u.backlog.socket = u
		u.loop.requests.begin(&u.backlog, site{"SendTo", funcPC(u.queue.Front().Value.done)})
	} else if !blocked && u.blocked() {
		u.loop.requests.end(&u.backlog.request)
	}
}

// complete queues done, ahead of the socket's close callback.
func (s *udpSend) complete(err error) {
	u := s.socket
	if err != nil {
		s.err = u.opError("write", s.peer, err)
	}
	if s.done != nil {
		u.owed++
		u.loop.enqueue(s)
		return
	}
	if err != nil {
		u.complain("evloop: datagram not sent", s.err)
	}
	s.recycle(u.loop)
}

func (s *udpSend) run(l *Loop) {
	done, err := s.done, s.err
	s.socket.owed--
	s.recycle(l)
	l.invoke(funcPC(done), func() { done(err) })
}

func (s *udpSend) recycle(l *Loop) {
	*s = udpSend{}
	l.udp.sends.Put(s)
}

// zoneIndexes remembers interfaces by name, since looking one up lists them all.
type zoneIndexes map[string]uint32

// index returns the number of the interface that an IPv6 zone names.
func (z *zoneIndexes) index(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, ok := (*z)[zone]; ok {
		return index, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	iface, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	if *z == nil {
		*z = zoneIndexes{}
	}
	(*z)[zone] = uint32(iface.Index)
	return uint32(iface.Index), nil
}
