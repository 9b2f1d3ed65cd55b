package simnet

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/datagram"
	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/transport"
)

// udpSocket is a UDP socket, which can always send.
type udpSocket struct {
	endpoint
	addrs   datagram.Addrs
	input   []*packet
	size    int  // of the input, with its overhead
	refused bool // an earlier datagram was, and nobody has been told
}

const (
	maxPayload     = 65507
	udpBuffer      = 256 << 10
	packetOverhead = 64 // so that empty datagrams fill the buffer too
)

// ListenUDP binds a socket.
func (n *Node) ListenUDP(network, address string) (datagram.Socket, error) {
	at, err := n.resolve(network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	return n.bindUDP("listen", network, at, netip.AddrPort{})
}

// DialUDP returns a connected socket.
func (n *Node) DialUDP(network, address string) (datagram.Socket, error) {
	to, err := n.resolve(network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	peer, from, to := n.route(to)
	if peer == nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: net.UDPAddrFromAddrPort(to), Err: os.NewSyscallError("connect", syscall.EHOSTUNREACH)}
	}
	return n.bindUDP("dial", network, netip.AddrPortFrom(from, 0), to)
}

func (n *Node) bindUDP(op, network string, local, remote netip.AddrPort) (datagram.Socket, error) {
	s := &udpSocket{endpoint: endpoint{node: n}}
	local, err := n.udp.bind(n, local, s)
	if err != nil {
		return nil, &net.OpError{Op: op, Net: network, Addr: net.UDPAddrFromAddrPort(local), Err: err}
	}
	s.addrs = datagram.Addrs{Local: local, Remote: remote}
	s.open(s.Close)
	n.trace("udp bind %v", local)
	return s, nil
}

func (*udpSocket) Descriptor() int { return -1 }

func (s *udpSocket) Addrs() datagram.Addrs { return s.addrs }

func (s *udpSocket) Want(events transport.Events) transport.Events {
	s.want = events
	if len(s.input) > 0 || s.refused {
		s.announce(transport.Readable)
	}
	return 0
}

func (s *udpSocket) Receive(batch []datagram.Incoming) (n int, err error) {
	for ; n < len(batch) && len(s.input) > 0; n++ {
		p := s.input[0]
		s.input[0] = nil
		s.input = s.input[1:]
		s.size -= len(p.data) + packetOverhead
		batch[n] = datagram.Incoming{Data: append(batch[n].Data[:0], p.data...), From: p.from, To: p.to.Addr(), ToIsLocal: true}
	}
	switch {
	case n > 0:
		return n, nil
	case s.refused:
		s.refused = false
		return 0, syscall.ECONNREFUSED
	}
	return 0, syscall.EAGAIN
}

func (s *udpSocket) Send(batch []datagram.Outgoing) (n int, err error) {
	for n, d := range batch {
		if err := s.send(d); err != nil {
			return n, err
		}
	}
	return len(batch), nil
}

func (s *udpSocket) Close() {
	if !s.closed {
		s.close()
		s.node.udp.unbind(s.addrs.Local)
		s.input = nil
	}
}

func (s *udpSocket) send(d datagram.Outgoing) error {
	to := s.addrs.Remote
	if d.Route.IP.IsValid() {
		to = netip.AddrPortFrom(d.Route.IP, d.Route.Port)
	}
	peer, from, to := s.node.route(to)
	if !s.addrs.Wildcard() {
		from = s.addrs.Local.Addr()
	} else if d.Route.Source.IsValid() {
		from = d.Route.Source
	}
	switch {
	case s.closed:
		return net.ErrClosed
	case len(d.Data) > maxPayload:
		return syscall.EMSGSIZE
	case to.Addr().IsMulticast() || to.Addr().As4()[0] == 255:
		return unsupported("broadcast or multicast")
	case peer == nil:
		return syscall.EHOSTUNREACH
	case to.Port() == 0 || from.IsLoopback() && peer != s.node:
		return syscall.EINVAL
	case !from.IsLoopback() && from != s.node.addr:
		return syscall.EADDRNOTAVAIL
	}
	p := packet{sender: s, receiver: peer, from: netip.AddrPortFrom(from, s.addrs.Local.Port()), to: to, data: bytes.Clone(d.Data)}
	p.trace(s.node, "sent")
	network := s.node.network
	if network.between(s.node, peer) != nil || network.loses(s.node, peer) {
		p.trace(s.node, "lost")
		return nil
	}
	p.dispatch()
	if network.loses(s.node, peer) && network.oneIn(2) {
		p.trace(s.node, "duplicated")
		p.dispatch()
	}
	return nil
}

// A packet is a datagram on its way.
type packet struct {
	event    eventq.Event
	sender   *udpSocket
	receiver *Node
	from, to netip.AddrPort
	data     []byte
	refused  bool // it is on its way back, to say so
}

// dispatch sends a copy of p, with a latency of its own.
func (p packet) dispatch() { //nolint:recvcheck // the copy is the point
	network := p.receiver.network
	p.event = eventq.Event{Handler: &p}
	network.config.Events.Schedule(&p.event, network.arrival(p.sender.node, p.receiver))
}

func (p *packet) Fire() {
	s, bound := p.receiver.udp.find(p.to)
	switch {
	case p.receiver.network.between(p.sender.node, p.receiver) != nil:
		p.trace(p.sender.node, "lost")
	case p.refused:
		p.trace(p.sender.node, "comes back refused")
		p.sender.refused = true
		p.sender.announce(transport.Readable)
	case !bound || s.addrs.Connected() && s.addrs.Remote != p.from:
		p.trace(p.receiver, "refused")
		if p.sender.addrs.Connected() {
			p.refused = true
			p.dispatch()
		}
	case s.size >= udpBuffer:
		p.trace(p.receiver, "finds no room")
	default:
		p.trace(p.receiver, "arrives")
		s.input = append(s.input, p)
		s.size += len(p.data) + packetOverhead
		s.announce(transport.Readable)
	}
}

func (p *packet) trace(at *Node, event string) {
	if at.tracing() {
		at.trace("udp %s:%d-%s:%d %d %s", p.sender.node.name, p.from.Port(), p.receiver.name, p.to.Port(), len(p.data), event)
	}
}
