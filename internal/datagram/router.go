package datagram

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
)

// A Router turns the addresses that users give into those that one socket takes.
type Router struct {
	Addrs
	zones      map[string]uint32 // interfaces by name, since looking one up lists them all
	broadcasts broadcasts
}

// Route returns how a datagram gets from source to peer, or why it cannot. A zero or
// unspecified source is left to the kernel.
func (r *Router) Route(source netip.Addr, peer netip.AddrPort) (Route, error) {
	route, err := r.routeTo(peer)
	source = source.Unmap()
	switch {
	case err != nil || !source.IsValid() || source.IsUnspecified():
	case source.Is4() != peer.Addr().Unmap().Is4():
		err = syscall.EAFNOSUPPORT
	case r.Wildcard() || r.Local.Addr().IsMulticast():
		route.Source = source
		route.SourceZone, err = r.zoneIndex(source.Zone())
	case source.WithZone("") != r.Local.Addr().WithZone(""):
		err = syscall.EADDRNOTAVAIL
	}
	return route, err
}

// ReplySource returns the address that a reply to d should leave from, or zero if the
// kernel must choose.
func (r *Router) ReplySource(d *Incoming) netip.Addr {
	to := d.To
	if !r.Wildcard() {
		to = r.Local.Addr()
	} else if d.ToIsLocal {
		return to
	}
	if to.IsMulticast() || r.broadcasts.contains(to) {
		return netip.Addr{}
	}
	return to
}

// ForgetZones is for after a failed send: an interface may have come back with another index.
func (r *Router) ForgetZones() { r.zones = nil }

func (r *Router) routeTo(peer netip.AddrPort) (Route, error) {
	ip := peer.Addr().Unmap()
	switch {
	case !ip.IsValid():
		return Route{}, syscall.EDESTADDRREQ
	case r.Connected() && unmapped(peer) != r.Remote:
		return Route{}, syscall.EISCONN
	case r.Connected():
		return Route{}, nil
	case !r.IPv6 && ip.Is6():
		return Route{}, syscall.EAFNOSUPPORT
	case !r.IPv6:
		return Route{IP: ip, Port: peer.Port()}, nil
	}
	zone, err := r.zoneIndex(ip.Zone())
	return Route{IP: netip.AddrFrom16(ip.As16()), Port: peer.Port(), Zone: zone}, err
}

// zoneIndex returns the number of the interface that an IPv6 zone names.
func (r *Router) zoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, ok := r.zones[zone]; ok {
		return index, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	iface, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	if r.zones == nil {
		r.zones = make(map[string]uint32)
	}
	r.zones[zone] = uint32(iface.Index)
	return uint32(iface.Index), nil
}
