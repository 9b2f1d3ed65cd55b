package test_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// listenOnAllOfLoopback returns a wildcard socket that no other machine can reach.
func listenOnAllOfLoopback(t *testing.T, l *evloop.Loop, network string) *evloop.UDP {
	t.Helper()
	testos.NeedNative(t, "a wildcard socket's choice of source")
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { must(t, unix.BindToDevice(int(fd), "lo")) })
	}}
	conn, err := config.ListenPacket(t.Context(), network, ":0")
	must(t, err)
	u, err := l.AdoptUDP(conn.(*net.UDPConn))
	must(t, err)
	return u
}

func (p udpPeer) wantFrom(data, ip string) {
	p.t.Helper()
	buf := make([]byte, 64)
	n, from, err := p.ReadFromUDPAddrPort(buf)
	if err != nil || string(buf[:n]) != data || from.Addr().String() != ip {
		p.t.Errorf("got %q from %v (%v), want %q from %s", buf[:n], from, err, data, ip)
	}
}

func TestUDPReplyLeavesFromTheAddressAsked(t *testing.T) {
	for _, c := range []struct{ name, network, peer, asked, source string }{
		{"IPv4", "udp4", "127.0.0.1", "127.0.0.2", "127.0.0.2"},
		{"dual-stack", "udp", "127.0.0.1", "127.0.0.3", "127.0.0.3"},
		{"IPv6", "udp", "[::1]", "::1", "::1"},
		{"broadcast", "udp4", "127.0.0.1", "127.255.255.255", "127.0.0.1"},
		{"dual-stack broadcast", "udp", "127.0.0.1", "127.255.255.255", "127.0.0.1"},
		{"multicast", "udp4", "127.0.0.1", "224.0.0.1", "127.0.0.1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLoop(t, nil)
			peer, u := newUDPPeer(t, c.peer+":0"), listenOnAllOfLoopback(t, l, c.network)
			raw, err := peer.SyscallConn()
			must(t, err)
			must(t, raw.Control(func(fd uintptr) { must(t, unix.BindToDevice(int(fd), "lo")) }))
			u.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
				must(t, err)
				u.SendTo(p, from, nil)
				source := u.ReplySource()
				l.AfterFunc(0, func() {
					u.SendFrom([]byte("later"), source, from, func(err error) { must(t, err) })
					must(t, u.Close())
				})
			})
			peer.send(netip.AddrPortFrom(netip.MustParseAddr(c.asked), u.LocalAddr().Port()), "")
			run(t, l)
			peer.wantFrom("", c.source)
			peer.wantFrom("later", c.source)
		})
	}
}

func TestUDPEachReplyHasItsOwnSourceAndOtherSendsHaveNone(t *testing.T) {
	l := newLoop(t, nil)
	u, peer, other := listenOnAllOfLoopback(t, l, "udp4"), newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.9:0")
	asked := []string{"127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5", "127.0.0.6"}
	for _, ip := range asked {
		peer.send(netip.AddrPortFrom(netip.MustParseAddr(ip), u.LocalAddr().Port()), ip)
	}
	left := len(asked)
	u.OnDatagram(func(p []byte, from netip.AddrPort, _ error) {
		u.SendTo(p, from, nil)
		u.SendTo(p, other.addr, nil)
		u.Pause() // the rest of the batch is kept
		left--
		if left > 0 {
			l.AfterFunc(0, u.Resume)
		}
	})
	run(t, l)
	u.SendTo([]byte("unasked"), peer.addr, nil)
	must(t, u.Close())
	for _, ip := range asked {
		peer.wantFrom(ip, ip)
		other.wantFrom(ip, "127.0.0.1")
	}
	peer.wantFrom("unasked", "127.0.0.1")
}

func TestUDPSendFromAnAddressThatIsNotTheSocketsFails(t *testing.T) {
	l := newLoop(t, nil)
	wildcard, bound, peer := listenOnAllOfLoopback(t, l, "udp4"), listenUDP(t, l), newUDPPeer(t, "127.0.0.1:0")
	send := func(u *evloop.UDP, from string) error {
		return errorOf(t, l, func(done func(error)) { u.SendFrom(nil, netip.MustParseAddr(from), peer.addr, done) })
	}
	wantErr(t, send(bound, "127.0.0.1"), nil)
	wantErr(t, send(bound, "127.0.0.2"), syscall.EADDRNOTAVAIL)
	wantErr(t, send(wildcard, "::1"), syscall.EAFNOSUPPORT)
	wantErr(t, send(wildcard, "255.255.255.255"), syscall.EINVAL)
}
