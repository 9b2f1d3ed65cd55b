// Package datagram is what lies beneath a loop's UDP handle: the interface to a socket,
// the kernel's implementation of it, and the rules for addressing a datagram.
package datagram

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/transport"
)

// The limits of a batch and of a datagram.
const (
	MaxBatch = sys.MaxBatch
	MaxSize  = sys.MaxDatagram
)

// The parts of a batch.
type (
	Incoming = sys.Incoming
	Outgoing = sys.Outgoing
	Route    = sys.Route
)

// A Socket moves datagrams in batches. Receive and Send fail with syscall.EAGAIN if it is
// not ready, and with syscall.ENOBUFS if it may look ready but is short of memory.
type Socket interface {
	transport.Endpoint
	// Descriptor returns what the loop must poll, or -1 if the socket notifies instead.
	Descriptor() int
	// Addrs describes the socket's ends.
	Addrs() Addrs
	// Receive fills the first n places. An error is what came after those.
	Receive(batch []Incoming) (n int, err error)
	// Send sends the first n datagrams, and keeps none of the slices. An error is why the
	// next was not sent, or on a connected socket what befell an earlier one.
	Send(batch []Outgoing) (n int, err error)
	// Control lends fn the system's socket.
	Control(fn func(fd int) error) error
	// Close releases the socket.
	Close()
}

// Addrs are a socket's addresses, which are never IPv4-mapped.
type Addrs struct {
	Local  netip.AddrPort
	Remote netip.AddrPort // zero unless the socket is connected
	IPv6   bool           // true also of a dual-stack socket
}

// Connected reports whether the socket has one peer.
func (a *Addrs) Connected() bool { return a.Remote.IsValid() }

// Wildcard reports whether the socket receives at every address of the machine.
func (a *Addrs) Wildcard() bool { return a.Local.Addr().IsUnspecified() }

// OpError describes a failure as package net does.
func (a *Addrs) OpError(op string, peer netip.AddrPort, err error) error {
	e := &net.OpError{Op: op, Net: "udp", Source: net.UDPAddrFromAddrPort(a.Local), Err: oserr.Match(named(op, err))}
	if peer.IsValid() {
		e.Addr = net.UDPAddrFromAddrPort(peer)
	}
	return e
}

// named says which call a bare errno came from.
func named(op string, err error) error {
	if _, bare := err.(syscall.Errno); bare { //nolint:errorlint // one that is wrapped has its name
		return os.NewSyscallError(op, err)
	}
	return err
}

// CheckNetwork refuses what is not a name of UDP in package net.
func CheckNetwork(network string) error {
	switch network {
	case "udp", "udp4", "udp6":
		return nil
	}
	return fmt.Errorf("%w: a UDP socket's is udp, udp4 or udp6", net.UnknownNetworkError(network))
}

// SameHost reports whether a and b have one IP address, however its family and zone are spelled.
func SameHost(a, b netip.AddrPort) bool { return a.Addr().As16() == b.Addr().As16() }

func addrPort(addr net.Addr) netip.AddrPort {
	udp, _ := addr.(*net.UDPAddr) // nil gives the zero address
	return unmapped(udp.AddrPort())
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// Buffers is the memory that the sockets of one loop use in turn. The zero value is ready.
type Buffers struct {
	batcher sys.Batcher //nolint:unused // by the portable back end
	inbox   []Incoming
	outbox  [MaxBatch]Outgoing
}

// maxInbox is the most places in the inbox. Each fits any datagram, but a small one
// touches only its first page.
const maxInbox = 16

// Inbox returns the places to receive into.
func (b *Buffers) Inbox() []Incoming {
	if b.inbox == nil {
		b.GrowInbox()
	}
	return b.inbox
}

// GrowInbox adds a place, up to a limit. It is for when a batch has filled them all.
func (b *Buffers) GrowInbox() {
	if len(b.inbox) < maxInbox {
		b.inbox = append(b.inbox, Incoming{Data: make([]byte, MaxSize)})
	}
}

// Outbox returns an empty batch with room for MaxBatch datagrams.
func (b *Buffers) Outbox() []Outgoing { return b.outbox[:0] }
