//go:build (linux || darwin) && !portable

package sys

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// control is room for a datagram's control messages: its addresses, and also what the
// application may have asked for, such as time stamps. Its elements align the headers.
type control [24]uint64

func (c *control) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(c)), unsafe.Sizeof(*c)) }

// ReportDestinations makes a socket say where each datagram was sent to.
func ReportDestinations(fd int, ipv6 bool) {
	// Without an option replies still leave, from an address that the kernel picks. On
	// macOS a dual-stack socket refuses the first, and the second covers both families.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	if ipv6 {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
}

// destination finds Incoming's To and ToIsLocal in the first size bytes.
func (c *control) destination(size int) (to netip.Addr, local bool) {
	for rest := c.bytes()[:size]; len(rest) >= unix.CmsgLen(0); {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&rest[0]))
		length := int(h.Len) - unix.CmsgLen(0)
		if length < 0 || int(h.Len) > len(rest) {
			break
		}
		data := unsafe.Pointer(unsafe.SliceData(rest[unix.CmsgLen(0):]))
		switch {
		case h.Level == unix.IPPROTO_IP && h.Type == unix.IP_PKTINFO && length >= unix.SizeofInet4Pktinfo:
			info := (*unix.Inet4Pktinfo)(data)
			if info.Spec_dst != [4]byte{} && !likeDarwin {
				return netip.AddrFrom4(info.Spec_dst), true
			}
			to = netip.AddrFrom4(info.Addr)
		case h.Level == unix.IPPROTO_IPV6 && h.Type == unix.IPV6_PKTINFO && length >= unix.SizeofInet6Pktinfo:
			info := (*unix.Inet6Pktinfo)(data)
			to = addr6(info.Addr, 0)
			if to.IsLinkLocalUnicast() {
				to = addr6(info.Addr, info.Ifindex)
			}
		}
		rest = rest[min(unix.CmsgSpace(length), len(rest)):]
	}
	return to, false
}

// setSource returns the message that makes a datagram leave from the route's source, if it has one.
func (c *control) setSource(r *Route) []byte {
	switch {
	case r.Source.Is4(): // also on a dual-stack socket
		return setMessage(c, unix.IPPROTO_IP, unix.IP_PKTINFO, unix.Inet4Pktinfo{Spec_dst: r.Source.As4()})
	case r.Source.Is6():
		return setMessage(c, unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, unix.Inet6Pktinfo{Addr: r.Source.As16(), Ifindex: r.SourceZone})
	}
	return nil
}

func setMessage[T unix.Inet4Pktinfo | unix.Inet6Pktinfo](c *control, level, kind int32, data T) []byte {
	size := int(unsafe.Sizeof(data))
	h := (*unix.Cmsghdr)(unsafe.Pointer(c))
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(size))
	*(*T)(unsafe.Add(unsafe.Pointer(c), unix.CmsgLen(0))) = data
	return c.bytes()[:unix.CmsgSpace(size)]
}
