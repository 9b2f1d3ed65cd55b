package sys

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

const (
	// MaxBatch is the most datagrams that one call of a Batcher takes.
	MaxBatch = 64
	// MaxDatagram is more than any UDP datagram holds.
	MaxDatagram = 64 << 10
)

// Incoming is a place for a datagram. Receiving fills Data up to its capacity at
// most, and sets its length.
type Incoming struct {
	Data []byte
	From netip.AddrPort // never IPv4-mapped; a zone is an interface's index
}

// Outgoing is a datagram to send.
type Outgoing struct {
	Data []byte
	To   Destination
}

// Destination is an address as a socket takes it. The zero value is the connected peer.
type Destination struct {
	IP   netip.Addr // of the socket's family; its zone is ignored
	Port uint16
	Zone uint32
}

// IsIPv6 reports whether fd is an IPv6 socket, which a dual-stack one is.
func IsIPv6(fd int) bool {
	sa, _ := unix.Getsockname(fd) // it does not fail on an open socket
	_, ok := sa.(*unix.SockaddrInet6)
	return ok
}
