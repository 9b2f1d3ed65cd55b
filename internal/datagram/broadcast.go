package datagram

import (
	"net"
	"net/netip"
	"slices"
	"time"
)

// broadcastsLife is how long a listing of the interfaces is trusted.
const broadcastsLife = 5 * time.Second

// broadcasts knows the broadcast addresses of the machine's networks, which look like any
// other address. It is needed only where the kernel does not name a reply's source.
type broadcasts struct {
	addrs  []netip.Addr
	listed time.Time
}

func (b *broadcasts) contains(ip netip.Addr) bool {
	if !ip.Is4() || ip.As4()[3]&3 != 3 { // even the smallest network has two host bits
		return false
	}
	if time.Since(b.listed) > broadcastsLife {
		networks, _ := net.InterfaceAddrs() // without them, a reply is tried from ip and then from anywhere
		b.addrs, b.listed = broadcastAddrs(networks), time.Now()
	}
	return slices.Contains(b.addrs, ip)
}

func broadcastAddrs(networks []net.Addr) []netip.Addr {
	addrs := []netip.Addr{netip.AddrFrom4([4]byte{255, 255, 255, 255})}
	for _, network := range networks {
		prefix, err := netip.ParsePrefix(network.String())
		if err != nil || !prefix.Addr().Is4() || prefix.Bits() > 30 {
			continue
		}
		ip := prefix.Addr().As4()
		for i, mask := range net.CIDRMask(prefix.Bits(), 32) {
			ip[i] |= ^mask
		}
		addrs = append(addrs, netip.AddrFrom4(ip))
	}
	return addrs
}
