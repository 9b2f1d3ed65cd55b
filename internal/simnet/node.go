package simnet

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/transport"
)

// Node is a machine on the network. It outlasts the processes that run on it.
type Node struct {
	network *Network
	name    string
	addr    netip.Addr

	open      queue.List[*endpoint] // oldest first
	listeners ports[*listener]
	udp       ports[*udpSocket]
	dialling  map[uint16]int // how many connections leave from each port
	lastPort  uint16         // counted from firstEphemeral
}

const (
	firstEphemeral = 32768
	ephemeralPorts = 1<<16 - firstEphemeral
)

// Name returns the name that the node was added with.
func (n *Node) Name() string { return n.name }

// LookupHost returns the address that a name stands for on this node.
func (n *Node) LookupHost(name string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if canonical(name) == "localhost" {
		return []netip.Addr{loopback}, nil
	}
	if node := n.network.Node(name); node != nil {
		return []netip.Addr{node.addr}, nil
	}
	return nil, noSuchHost(name)
}

// LookupAddr returns the name of the node that has an address.
func (n *Node) LookupAddr(address string) ([]string, error) {
	addr, _ := netip.ParseAddr(address) // no node has the zero address
	if addr.IsLoopback() {
		return []string{"localhost"}, nil
	}
	if node := n.network.byAddr[addr.Unmap()]; node != nil {
		return []string{node.name}, nil
	}
	return nil, noSuchHost(address)
}

// Reset closes all that is open, as the death of the node's process does.
func (n *Node) Reset() {
	for n.open.Len() > 0 {
		n.open.Front().Value.abort()
	}
}

// resolve returns what a network and an address in package net's form stand for.
func (n *Node) resolve(network, address string) (netip.AddrPort, error) {
	switch {
	case network == "unix":
		return netip.AddrPort{}, unsupported("Unix sockets")
	case strings.HasSuffix(network, "6"):
		return netip.AddrPort{}, unsupported("IPv6")
	}
	if address == "" {
		address = ":0"
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	port, err := net.LookupPort(network, service)
	if err != nil {
		return netip.AddrPort{}, err
	}
	addrs := []netip.Addr{netip.IPv4Unspecified()}
	if host != "" {
		addrs, err = n.LookupHost(host)
	}
	switch {
	case err != nil:
		return netip.AddrPort{}, err
	case addrs[0] == netip.IPv6Unspecified():
		addrs[0] = netip.IPv4Unspecified()
	case addrs[0].Is6():
		return netip.AddrPort{}, unsupported("IPv6")
	}
	return netip.AddrPortFrom(addrs[0], uint16(port)), nil
}

// route returns the node that has the address to, or nil, and both ends' addresses.
func (n *Node) route(to netip.AddrPort) (peer *Node, local netip.Addr, remote netip.AddrPort) {
	switch addr := to.Addr(); {
	case addr.IsUnspecified():
		return n, loopback, netip.AddrPortFrom(loopback, to.Port())
	case addr.IsLoopback():
		return n, loopback, to
	default:
		return n.network.byAddr[addr], n.addr, to
	}
}

// ephemeralPort returns the next port that is not taken, or false and one that is.
func (n *Node) ephemeralPort(taken func(port uint16) bool) (port uint16, ok bool) {
	for range ephemeralPorts {
		port = firstEphemeral + n.lastPort
		n.lastPort = (n.lastPort + 1) % ephemeralPorts
		if !taken(port) {
			return port, true
		}
	}
	return port, false
}

func (n *Node) tracing() bool { return n.network.config.Trace != nil }

func (n *Node) trace(format string, args ...any) {
	if n.tracing() {
		n.network.config.Trace(n.name, format, args...)
	}
}

func noSuchHost(name string) error {
	return &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

// ports is the sockets of one protocol that are bound on a node.
type ports[T any] map[uint16]map[netip.Addr]T

// bind gives socket the address at, which it returns with its port filled in.
func (p *ports[T]) bind(n *Node, at netip.AddrPort, socket T) (netip.AddrPort, error) {
	addr, port, free := at.Addr(), at.Port(), true
	if !addr.IsUnspecified() && !addr.IsLoopback() && addr != n.addr {
		return at, os.NewSyscallError("bind", syscall.EADDRNOTAVAIL)
	}
	if port == 0 {
		port, free = n.ephemeralPort(func(port uint16) bool { return (*p)[port] != nil })
	}
	at = netip.AddrPortFrom(addr, port)
	if _, taken := p.find(at); taken || !free || addr.IsUnspecified() && (*p)[port] != nil {
		return at, os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	if *p == nil {
		*p = make(ports[T])
	}
	if (*p)[port] == nil {
		(*p)[port] = make(map[netip.Addr]T)
	}
	(*p)[port][addr] = socket
	return at, nil
}

func (p *ports[T]) unbind(at netip.AddrPort) {
	delete((*p)[at.Port()], at.Addr())
	if len((*p)[at.Port()]) == 0 {
		delete(*p, at.Port())
	}
}

// find returns the socket that receives what is sent to an address.
func (p *ports[T]) find(to netip.AddrPort) (socket T, ok bool) {
	socket, ok = (*p)[to.Port()][to.Addr()]
	if !ok {
		socket, ok = (*p)[to.Port()][netip.IPv4Unspecified()]
	}
	return socket, ok
}

// An endpoint is what all kinds of socket share: a place on a node, and an owner to notify.
type endpoint struct {
	node     *Node
	notifier transport.Notifier
	want     transport.Events
	closed   bool
	place    queue.Node[*endpoint]
	abort    func()
}

// Start implements [transport.Endpoint].
func (e *endpoint) Start(n transport.Notifier) { e.notifier = n }

// Control fails, since there is no descriptor.
func (*endpoint) Control(func(fd int) error) error { return unsupported("descriptors") }

func (e *endpoint) open(abort func()) {
	e.abort, e.place.Value = abort, e
	e.node.open.PushBack(&e.place)
}

func (e *endpoint) close() {
	if e.node.open.Has(&e.place) {
		e.node.open.Remove(&e.place)
	}
	e.closed, e.want, e.notifier = true, 0, nil
}

// announce tells the owner, once, which of the events that hold it waits for.
func (e *endpoint) announce(hold transport.Events) {
	if news := hold & e.want; news != 0 && !e.closed {
		e.want &^= news
		e.notifier.Notify(news)
	}
}
