package sys

import "net/netip"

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
	// To is where it was sent, after ReportDestinations. That may be a broadcast or multicast
	// address, unless ToIsLocal says that the kernel has put one of its own in such a one's place.
	To        netip.Addr
	ToIsLocal bool
}

// Outgoing is a datagram to send.
type Outgoing struct {
	Data  []byte
	Route Route
}

// Route is a destination as a socket takes it. The zero value is the connected peer.
type Route struct {
	IP   netip.Addr // of the socket's family; its zone is ignored
	Port uint16
	Zone uint32
	// Source is the address to send from, never IPv4-mapped, or zero for the kernel's choice.
	Source     netip.Addr
	SourceZone uint32
}
