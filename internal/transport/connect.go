//go:build (linux || darwin) && !portable

package transport

import (
	"cmp"
	"net"
	"net/netip"

	"github.com/evloop/evloop/internal/sys"
)

// Connect begins a TCP connection to a plain IP address, on a socket that Go's own
// poller never sees, so that it need not be moved. It leaves all else to package net, failures included.
func Connect(network, address string) (c Connection, ok bool) {
	to, err := netip.ParseAddrPort(address)
	ip := to.Addr()
	if err != nil || ip.Zone() != "" || ip.Is4In6() || ip.IsUnspecified() || to.Port() == 0 {
		return c, false
	}
	if network != "tcp" && network != familyOf(ip) {
		return c, false
	}
	fd, from, err := sys.Connect(to)
	if err != nil {
		return c, false
	}
	c = Connection{FD: NewFD(fd, TCP), Local: net.TCPAddrFromAddrPort(from), Remote: net.TCPAddrFromAddrPort(to)}
	c.FD.flags |= private
	if from == to { // the kernel picked the very port that nobody listens on, and connected it to itself
		c.Discard(true)
		return Connection{}, false
	}
	c.Connecting = !sys.HasPeer(fd)
	return c, true
}

func familyOf(ip netip.Addr) string {
	if ip.Is4() {
		return "tcp4"
	}
	return "tcp6"
}

// Connected returns the outcome of Connect, or ErrAgain until the socket is writable.
func (f *FD) Connected() error {
	if sys.HasPeer(int(f.fd)) {
		return nil
	}
	return cmp.Or[error](sys.PendingError(int(f.fd)), ErrAgain)
}
