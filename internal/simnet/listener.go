package simnet

import (
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/transport"
)

// listener is a listening TCP socket. Its queue has no limit.
type listener struct {
	endpoint
	addr    netip.AddrPort
	waiting []*socket
}

// Listen listens for TCP connections.
func (n *Node) Listen(network, address string) (transport.Listener, error) {
	ln := &listener{endpoint: endpoint{node: n}}
	err := transport.CheckNetwork(network)
	if err == nil {
		ln.addr, err = n.resolve(network, address)
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	ln.addr, err = n.listeners.bind(n, ln.addr, ln)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: ln.Addr(), Err: err}
	}
	ln.open(func() { ln.Close(false) })
	n.trace("tcp listen %v", ln.addr)
	return ln, nil
}

// Dial begins a TCP connection. Unless it fails at once or abandon is called, an event calls done.
func (n *Node) Dial(network, address string, done func(transport.Connection, error)) (abandon func(), err error) {
	to, err := n.resolve(network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	peer, from, to := n.route(to)
	failure := func(errno syscall.Errno) error {
		return &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(to), Err: os.NewSyscallError("connect", errno)}
	}
	if peer == nil {
		return nil, failure(syscall.EHOSTUNREACH)
	}
	client, server := newSocket(n, netip.AddrPortFrom(from, n.takePort())), newSocket(peer, to)
	client.peer, server.peer = server, client
	client.hasPort = true
	client.onConnect = func(accepted bool) {
		if accepted {
			done(client.connection(), nil)
		} else {
			client.abortNow()
			done(transport.Connection{}, failure(syscall.ECONNREFUSED))
		}
	}
	client.open(client.abortNow)
	client.trace("dials")
	client.signal(segmentConnect)
	return client.abortNow, nil
}

// takePort shares ports once all are taken, so that one node can stand for many clients.
func (n *Node) takePort() uint16 {
	if n.dialling == nil {
		n.dialling = make(map[uint16]int)
	}
	port, _ := n.ephemeralPort(func(port uint16) bool { return len(n.dialling) < ephemeralPorts && n.dialling[port] > 0 })
	n.dialling[port]++
	return port
}

func (n *Node) returnPort(port uint16) {
	n.dialling[port]--
	if n.dialling[port] == 0 {
		delete(n.dialling, port)
	}
}

// admit answers a client, for which s is the server's end.
func (n *Node) admit(s *socket) {
	ln, listening := n.listeners.find(s.addr)
	if !listening {
		s.trace("refuses")
		s.close()
		s.sendReset()
		return
	}
	s.trace("accepts")
	s.open(s.abortNow)
	s.signal(segmentAccept)
	ln.waiting = append(ln.waiting, s)
	ln.announce(transport.Readable)
}

func (ln *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(ln.addr) }

func (*listener) Number() (fd int, ok bool) { return -1, false }

func (ln *listener) Want(events transport.Events) transport.Events {
	ln.want = events
	if len(ln.waiting) > 0 {
		ln.announce(transport.Readable)
	}
	return 0
}

func (ln *listener) Accept() (transport.Connection, error) {
	if len(ln.waiting) == 0 {
		return transport.Connection{}, transport.ErrAgain
	}
	s := ln.waiting[0]
	ln.waiting[0] = nil
	ln.waiting = ln.waiting[1:]
	return s.connection(), nil
}

func (ln *listener) Close(bool) (done bool) {
	if ln.closed {
		return true
	}
	ln.node.trace("tcp unlisten %v", ln.addr)
	ln.close()
	ln.node.listeners.unbind(ln.addr)
	for _, s := range ln.waiting {
		s.abortNow()
	}
	ln.waiting = nil
	return true
}
