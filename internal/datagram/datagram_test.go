package datagram

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop/internal/transport"
)

func TestRouterFitsAddressesToTheSocket(t *testing.T) {
	at, ip := netip.MustParseAddrPort, netip.MustParseAddr
	connected := Addrs{Remote: at("127.0.0.1:7")}
	for name, c := range map[string]struct {
		socket Addrs
		source netip.Addr
		peer   netip.AddrPort
		want   Route
		err    error
	}{
		"source":         {socket: Addrs{Local: at("0.0.0.0:1")}, source: ip("127.0.0.2"), peer: at("127.0.0.1:7"), want: Route{IP: ip("127.0.0.1"), Port: 7, Source: ip("127.0.0.2")}},
		"no address":     {err: syscall.EDESTADDRREQ},
		"mapped on IPv4": {peer: at("[::ffff:127.0.0.1]:7"), want: Route{IP: ip("127.0.0.1"), Port: 7}},
		"IPv6 on IPv4":   {peer: at("[::1]:7"), err: syscall.EAFNOSUPPORT},
		"IPv4 on IPv6":   {socket: Addrs{IPv6: true}, peer: at("127.0.0.1:7"), want: Route{IP: ip("::ffff:127.0.0.1"), Port: 7}},
		"zone":           {socket: Addrs{IPv6: true}, peer: at("[fe80::1%9]:7"), want: Route{IP: ip("fe80::1"), Port: 7, Zone: 9}},
		"the peer":       {socket: connected, peer: at("[::ffff:127.0.0.1]:7")},
		"another peer":   {socket: connected, peer: at("127.0.0.1:8"), err: syscall.EISCONN},
	} {
		r := Router{Addrs: c.socket}
		if got, err := r.Route(c.source, c.peer); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, c.want, c.err)
		}
	}
}

func TestBroadcastAddressesComeFromTheNetworksThatHaveOne(t *testing.T) {
	var networks []net.Addr
	for _, cidr := range []string{"10.1.2.3/22", "10.9.9.3/31", "fe80::1/64"} {
		ip, network, _ := net.ParseCIDR(cidr)
		networks = append(networks, &net.IPNet{IP: ip, Mask: network.Mask})
	}
	if got := fmt.Sprint(broadcastAddrs(networks)); got != "[255.255.255.255 10.1.3.255]" {
		t.Error(got)
	}
}

type deaf struct{}

func (deaf) Notify(transport.Events) {}

func TestSocketCarriesADatagramAndNeverWaits(t *testing.T) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	var shared Buffers
	s, err := Adopt(conn, &shared)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.Start(deaf{})
	s.Want(transport.Readable)
	inbox, self := shared.Inbox(), s.Addrs().Local
	if n, err := s.Receive(inbox); n != 0 || !errors.Is(err, syscall.EAGAIN) {
		t.Errorf("an empty socket gave %d, %v", n, err)
	}
	if n, err := s.Send([]Outgoing{{Data: []byte("hello"), Route: Route{IP: self.Addr(), Port: self.Port()}}}); n != 1 {
		t.Fatal(err)
	}
	n, err := 0, error(syscall.EAGAIN)
	for began := time.Now(); errors.Is(err, syscall.EAGAIN) && time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		n, err = s.Receive(inbox)
	}
	if n != 1 || string(inbox[0].Data) != "hello" || inbox[0].From != self {
		t.Errorf("got %q from %v, %v", inbox[0].Data, inbox[0].From, err)
	}
}
