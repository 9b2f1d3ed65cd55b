package evloop

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/buffer"
	"github.com/evloop/evloop/internal/datagram"
	"github.com/evloop/evloop/internal/queue"
)

// udpGatherSize is how many queued bytes leave without waiting for the end of the tick.
const udpGatherSize = 64 << 10

// udpSender is the sending half of a UDP.
type udpSender struct {
	queue     queue.List[*udpSend]
	buffered  int       // bytes in the queue
	gathering bool      // in the loop's list of things to flush
	backlog   keepAlive // in flight while the kernel will take no more
	deadline  *Timer    // of a Close that has to wait
}

// udpSend is a datagram, from Send until its done is called.
type udpSend struct {
	node   queue.Node[*udpSend]
	socket *UDP
	data   *buffer.Block
	peer   netip.AddrPort
	route  datagram.Route
	reply  bool // the route's source is a default, not worth failing for
	done   func(error)
	err    error
}

// Send is [UDP.SendTo] for a connected socket's peer.
func (u *UDP) Send(p []byte, done func(error)) {
	u.loop.checkOwner("UDP.Send")
	u.SendTo(p, u.router.Remote, done)
}

// SendTo queues a copy of p as one datagram, and never blocks. Datagrams are gathered,
// and leave in order before the loop sleeps and by the end of the tick.
//
// done gets nil once the kernel has taken the datagram, or why it did not, which
// affects no other: [syscall.EMSGSIZE], say, or [ErrQueueFull] past
// [Options.MaxUDPQueue]. With a nil done failures are logged, at a limited rate.
// If the kernel is out of buffers the datagram waits, and fails with [syscall.ENOBUFS]
// only if nothing could be sent for a quarter of a second.
//
// Inside OnDatagram, a datagram to the sender's IP address leaves from [UDP.ReplySource].
func (u *UDP) SendTo(p []byte, to netip.AddrPort, done func(error)) {
	u.loop.checkOwner("UDP.SendTo")
	if u.current != nil && u.router.Wildcard() && datagram.SameHost(to, u.current.From) {
		u.enqueue("SendTo", p, u.ReplySource(), true, to, done)
	} else {
		u.enqueue("SendTo", p, netip.Addr{}, false, to, done)
	}
}

// SendFrom is [UDP.SendTo] from a given local address, such as a [UDP.ReplySource] that
// was kept. Zero leaves the choice to the kernel. An address that the socket does not
// receive at fails the send.
func (u *UDP) SendFrom(p []byte, from netip.Addr, to netip.AddrPort, done func(error)) {
	u.enqueue("UDP.SendFrom", p, from, false, to, done)
}

// Queued returns the number of datagrams that the kernel has not yet taken.
func (u *UDP) Queued() int {
	u.loop.checkOwner("UDP.Queued")
	return u.queue.Len()
}

func (u *UDP) enqueue(where string, p []byte, from netip.Addr, reply bool, to netip.AddrPort, done func(error)) {
	l := u.loop
	err := l.checkStart(context.Background(), where)
	if !l.allowWork() {
		return
	}
	s, ok := l.udp.sends.Get().(*udpSend)
	if !ok {
		s = new(udpSend)
	}
	s.node.Value, s.socket, s.peer, s.reply, s.done = s, u, to, reply, done
	if err == nil {
		err = u.checkRoom(len(p))
	}
	if err == nil {
		s.route, err = u.router.Route(from, to)
	}
	if err != nil {
		u.sendGathered() // so that completions keep their order
		s.complete(err)
		return
	}
	s.data = l.streams.blocks.Append(nil, p)
	u.queue.PushBack(&s.node)
	u.buffered += len(p)
	if u.queue.Len() >= min(datagram.MaxBatch, l.opts.MaxUDPQueue) || u.buffered >= udpGatherSize {
		u.sendGathered()
	} else if !u.gathering {
		u.gathering = true
		l.flushLater(u)
	}
}

// checkRoom returns why a datagram of the given size cannot be queued, or nil.
func (u *UDP) checkRoom(size int) error {
	switch {
	case u.closing:
		return ErrClosed
	case size >= datagram.MaxSize:
		return syscall.EMSGSIZE
	case u.queue.Len() >= u.loop.opts.MaxUDPQueue:
		return ErrQueueFull
	}
	return nil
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
	u.sendQueue()
	if u.closed {
		return
	}
	left := u.queue.Len()
	if left > 0 {
		u.backlog.start(u, site{"SendTo", funcPC(u.queue.Front().Value.done)})
	} else {
		u.backlog.stop()
	}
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
	u.updateInterest()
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
		case errors.Is(err, syscall.ENOBUFS) && u.shortage.lasting():
			u.dequeue().complete(err) // it may be for good, and must not hold up the others
		case errors.Is(err, syscall.ENOBUFS):
			u.awaitBuffers(Writable)
			return
		case errors.Is(err, syscall.EAGAIN):
			return
		case suspect == nil && u.router.Connected():
			suspect = err
		case u.queue.Front().Value.reply: // the address that was asked may be gone, or unfit to send from
			s := u.queue.Front().Value
			s.reply, s.route.Source = false, netip.Addr{}
		default:
			u.dequeue().complete(err)
			u.router.ForgetZones()
			suspect = nil
		}
	}
}

// sendBatch completes the first n datagrams. An error is why the next was not sent.
func (u *UDP) sendBatch() (n int, err error) {
	batch := u.loop.udp.Outbox()
	for s := u.queue.Front(); s != nil && len(batch) < cap(batch); s = s.Next() {
		batch = append(batch, datagram.Outgoing{Data: s.Value.data.Bytes(), Route: s.Value.route})
	}
	n, err = u.socket.Send(batch)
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

func (u *UDP) blocked() bool { return u.backlog.inFlight() }

// complete queues done, ahead of the socket's close callback.
func (s *udpSend) complete(err error) {
	u := s.socket
	if err != nil {
		s.err = u.router.OpError("write", s.peer, err)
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
