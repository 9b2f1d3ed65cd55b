package simnet

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

// socket is one end of a TCP connection, and behaves as Linux's does. What is written is
// unsent until the peer has room, then on the wire, and then in the peer's input.
// Acknowledgements take no time.
type socket struct {
	endpoint
	peer      *socket
	addr      netip.AddrPort
	hasPort   bool                // it came from takePort
	onConnect func(accepted bool) // until the server has answered

	unsent, wire, input segments
	buffer              int          // limits unsent plus wire, and wire plus the peer's input
	arrival             eventq.Event // of the first segment on the wire
	stalledAt           *cut
	stalled             queue.Node[*socket]

	handshaking bool
	sentEnd     bool
	gotEnd      bool
	broken      bool // a reset has been sent or received
}

const (
	minBuffer, maxBuffer = 96 << 10, 256 << 10
	splitOdds            = 8 // against cutting what is left of a write
	apartOdds            = 4 // against delivering by itself a segment that has caught up with another
	maxResends           = 8 // so that a stream gets through at any rate of loss
)

func newSocket(n *Node, addr netip.AddrPort) *socket {
	s := &socket{endpoint: endpoint{node: n}, addr: addr}
	s.buffer = minBuffer + n.network.config.Rand.IntN(maxBuffer-minBuffer)
	s.arrival.Handler, s.stalled.Value = (*arrival)(s), s
	return s
}

func (*socket) Kind() transport.Kind { return transport.TCP }

func (s *socket) SetHandshaking(on bool) { s.handshaking = on }

func (s *socket) Want(events transport.Events) transport.Events {
	s.want = events
	s.announceState()
	return 0
}

// Read cuts only between segments, so that where it cuts does not depend on a handshake's length.
func (s *socket) Read(scratch []byte) ([]byte, error) {
	switch {
	case s.input.head != nil:
	case s.gotEnd:
		return nil, io.EOF
	case s.broken || s.closed:
		return nil, syscall.ECONNRESET
	default:
		return nil, transport.ErrAgain
	}
	p, room := scratch[:0], max(len(scratch), maxSegment)
	for s.input.head != nil && s.input.head.size() <= room {
		g := s.input.pop()
		p = append(p, g.data...)
		room -= g.size()
		s.node.network.free(g)
	}
	s.peer.launch()
	return p, nil
}

func (s *socket) Write(vec [][]byte) (n int, err error) {
	switch {
	case s.broken:
		return 0, s.Err()
	case s.closed || s.sentEnd:
		return 0, syscall.EPIPE
	case s.room() <= 0:
		return 0, transport.ErrAgain
	}
	for _, p := range vec {
		n += len(p)
	}
	if s.handshaking || n <= maxBuffer && beginsHandshake(vec[0]) {
		s.queueHandshake(vec)
	} else {
		n = min(n, s.room())
		s.queueData(vec, n)
	}
	s.launch()
	return n, nil
}

func (s *socket) CloseWrite() error {
	if !s.sentEnd && !s.broken {
		s.sentEnd = true
		s.trace("ends")
		s.signal(segmentEnd)
	}
	return nil
}

func (s *socket) Outstanding(stage transport.Stage) int {
	if stage == transport.Unsent {
		return s.unsent.size
	}
	return s.unsent.size + s.wire.size
}

func (s *socket) Err() error {
	switch {
	case !s.broken:
		return nil
	case s.gotEnd:
		return syscall.EPIPE
	}
	return syscall.ECONNRESET
}

// Close leaves the output to go on by itself, unless there is input that nobody will read.
func (s *socket) Close(reset bool) (done bool) {
	if s.closed {
		return true
	}
	finished := s.sentEnd && s.gotEnd && s.unsent.head == nil // so the peer can be told nothing more
	if !finished && (reset || s.input.head != nil) {
		s.sendReset()
	} else {
		_ = s.CloseWrite() // it never fails
	}
	s.close()
	s.input, s.onConnect = segments{}, nil
	if s.hasPort {
		s.node.returnPort(s.addr.Port())
	}
	return true
}

func (s *socket) abortNow() { s.Close(true) }

func (s *socket) connection() transport.Connection {
	return transport.Connection{Other: s, Local: net.TCPAddrFromAddrPort(s.addr), Remote: net.TCPAddrFromAddrPort(s.peer.addr)}
}

func (s *socket) room() int { return s.buffer - s.unsent.size - s.wire.size }

func (s *socket) announceState() {
	var hold transport.Events
	if s.input.head != nil || s.gotEnd || s.broken {
		hold = transport.Readable
	}
	if s.room() >= s.buffer/3 || s.broken {
		hold |= transport.Writable
	}
	s.announce(hold)
}

func (s *socket) queueHandshake(vec [][]byte) {
	s.trace("writes a TLS flight")
	g := s.node.network.newSegment(segmentHandshake)
	for _, p := range vec {
		g.data = append(g.data, p...)
	}
	s.unsent.push(g)
}

// queueData cuts the first n bytes of vec into segments.
func (s *socket) queueData(vec [][]byte, n int) {
	if s.node.tracing() {
		s.trace(fmt.Sprint("writes ", n))
	}
	network := s.node.network
	var p []byte
	for n > 0 {
		size := min(n, maxSegment)
		if size > 1 && network.oneIn(splitOdds) {
			size = 1 + network.config.Rand.IntN(size-1)
		}
		g := network.newSegment(segmentData)
		for len(g.data) < size {
			if len(p) == 0 {
				p, vec = vec[0], vec[1:]
			}
			part := min(len(p), size-len(g.data))
			g.data, p = append(g.data, p[:part]...), p[part:]
		}
		s.unsent.push(g)
		n -= size
	}
}

// signal sends a segment that has no data.
func (s *socket) signal(kind segmentKind) {
	s.unsent.push(s.node.network.newSegment(kind))
	s.launch()
}

// launch puts on the wire what the peer has room for.
func (s *socket) launch() {
	for g := s.unsent.head; g != nil && (g.size() == 0 || s.wire.size+s.peer.input.size < s.buffer); g = s.unsent.head {
		s.transmit(s.unsent.pop())
	}
}

func (s *socket) transmit(g *segment) {
	network, from, to := s.node.network, s.node, s.peer.node
	g.arrival = network.arrival(from, to)
	for resends := 0; resends < maxResends && network.loses(from, to); resends++ {
		g.arrival += 2 * network.config.MaxLatency
	}
	switch last := s.wire.tail; {
	case last == nil:
		network.config.Events.Schedule(&s.arrival, g.arrival)
	case g.arrival <= last.arrival:
		g.arrival, g.joined = last.arrival, !network.oneIn(apartOdds)
	}
	s.wire.push(g)
}

// resend sends again what a partition has held up.
func (s *socket) resend() {
	held := s.wire
	s.recall()
	s.wire.size = 0
	for held.head != nil {
		g := held.pop()
		g.joined = false
		s.transmit(g)
	}
}

// recall takes everything off the wire. It still counts as outstanding.
func (s *socket) recall() {
	s.node.network.config.Events.Cancel(&s.arrival)
	if s.stalledAt != nil {
		s.stalledAt.stalled.Remove(&s.stalled)
		s.stalledAt = nil
	}
	s.wire.head, s.wire.tail = nil, nil
}

// sendReset drops what would have to be sent, or sent again. The reset follows the rest.
func (s *socket) sendReset() {
	if s.broken {
		return
	}
	s.trace("resets")
	s.broken, s.unsent.head = true, nil
	if s.node.network.between(s.node, s.peer.node) != nil {
		s.recall()
	}
	s.transmit(s.node.network.newSegment(segmentReset))
}

// arrival is a socket as the event that takes its segments off the wire.
type arrival socket

func (a *arrival) Fire() {
	s := (*socket)(a)
	network := s.node.network
	if c := network.between(s.node, s.peer.node); c != nil {
		s.trace("is held up")
		s.stalledAt = c
		c.stalled.PushBack(&s.stalled)
		return
	}
	for more := true; more; more = s.wire.head != nil && s.wire.head.joined {
		s.peer.receive(s.wire.pop())
	}
	if next := s.wire.head; next != nil {
		network.config.Events.Schedule(&s.arrival, next.arrival)
	}
	s.peer.announceState()
	if s.unsent.head != nil {
		s.launch()
	}
	s.announceState()
}

func (s *socket) receive(g *segment) {
	switch g.kind {
	case segmentData, segmentHandshake:
		s.receiveData(g)
		return
	case segmentConnect:
		s.node.admit(s)
	case segmentAccept:
		s.trace("is accepted")
		s.answered(true)
	case segmentEnd:
		s.trace("gets the end")
		s.gotEnd = !s.broken
	case segmentReset:
		s.trace("is reset")
		s.broken, s.unsent.head = true, nil
		s.recall()
		s.answered(false)
	}
	s.node.network.free(g)
}

func (s *socket) receiveData(g *segment) {
	switch {
	case !s.node.tracing():
	case g.kind == segmentHandshake:
		s.trace("gets a TLS flight")
	default:
		s.trace(fmt.Sprint("gets ", len(g.data)))
	}
	if s.closed {
		s.sendReset()
		s.node.network.free(g)
	} else {
		s.input.push(g)
	}
}

func (s *socket) answered(accepted bool) {
	if onConnect := s.onConnect; onConnect != nil {
		s.onConnect = nil
		onConnect(accepted)
	}
}

func (s *socket) trace(event string) {
	if s.node.tracing() {
		s.node.trace("tcp :%d-%s:%d %s", s.addr.Port(), s.peer.node.name, s.peer.addr.Port(), event)
	}
}
