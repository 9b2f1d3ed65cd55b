package test_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func listenUDP(t testing.TB, l *evloop.Loop) *evloop.UDP {
	t.Helper()
	u, err := l.ListenUDP("udp", "127.0.0.1:0")
	must(t, err)
	return u
}

func dialUDP(t *testing.T, l *evloop.Loop, to netip.AddrPort) *evloop.UDP {
	t.Helper()
	u, err := resultOf(t, l, func(done func(*evloop.UDP, error)) { l.DialUDP(t.Context(), "udp", to.String(), done) })
	must(t, err)
	return u
}

// udpPeer is a socket of package net.
type udpPeer struct {
	*net.UDPConn
	t    testing.TB
	addr netip.AddrPort
}

func newUDPPeer(t testing.TB, address string) udpPeer {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	if err != nil && address[0] == '[' {
		t.Skip("no IPv6:", err)
	}
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return udpPeer{conn, t, conn.LocalAddr().(*net.UDPAddr).AddrPort()}
}

func (p udpPeer) send(to netip.AddrPort, datagrams ...string) {
	p.t.Helper()
	for _, d := range datagrams {
		_, err := p.WriteToUDPAddrPort([]byte(d), to)
		must(p.t, err)
	}
}

func (p udpPeer) want(datagrams ...string) {
	p.t.Helper()
	buf := make([]byte, 1<<16)
	for _, want := range datagrams {
		n, err := p.Read(buf)
		must(p.t, err)
		if string(buf[:n]) != want {
			p.t.Fatalf("the peer got %.40q (%d bytes), want %.40q (%d)", buf[:n], n, want, len(want))
		}
	}
}

func numberedDatagrams(n int) []string {
	datagrams := make([]string, n)
	for i := range datagrams {
		datagrams[i] = strconv.Itoa(i)
	}
	return datagrams
}

// collectDatagrams records n datagrams, calling each after every one, and closes u.
func collectDatagrams(t *testing.T, u *evloop.UDP, n int, each func()) *trace {
	got := new(trace)
	u.OnDatagram(func(p []byte, _ netip.AddrPort, err error) {
		must(t, err)
		if got.add(string(p)); len(*got) == n {
			must(t, u.Close())
		}
		each()
	})
	return got
}

func TestUDPEchoesInEveryFamily(t *testing.T) {
	for _, c := range []struct{ name, listen, peer string }{
		{"v4", "127.0.0.1:0", "127.0.0.1:0"},
		{"v6", "[::1]:0", "[::1]:0"},
		{"v4 on dual stack", ":0", "127.0.0.1:0"},
		{"v6 on dual stack", ":0", "[::1]:0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLoop(t, nil)
			peer := newUDPPeer(t, c.peer)
			u, err := l.ListenUDP("udp", c.listen)
			must(t, err)
			datagrams := []string{"one", "", strings.Repeat("x", 8000), "", "last"}
			peer.send(netip.AddrPortFrom(peer.addr.Addr(), u.LocalAddr().Port()), datagrams...)
			u.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
				if err != nil || from != peer.addr {
					t.Errorf("got a datagram from %v with error %v, want one from %v", from, err, peer.addr)
				}
				if u.SendTo(p, from, nil); string(p) == "last" {
					must(t, u.Close())
				}
				clear(p) // the send has its own copy
			})
			run(t, l)
			peer.want(datagrams...)
		})
	}
}

func TestUDPSendsToZones(t *testing.T) {
	l := newLoop(t, nil)
	peer := newUDPPeer(t, "[::1]:0")
	u, err := l.ListenUDP("udp6", "[::1]:0")
	must(t, err)
	loopback, err := net.InterfaceByIndex(1)
	must(t, err)
	sendIn := func(zone string) error {
		to := netip.AddrPortFrom(peer.addr.Addr().WithZone(zone), peer.addr.Port())
		return errorOf(t, l, func(done func(error)) { u.SendTo([]byte(zone), to, done) })
	}
	wantMention(t, sendIn("nowhere"), `zone "nowhere"`)
	for _, zone := range []string{loopback.Name, loopback.Name, "1"} {
		must(t, sendIn(zone))
		peer.want(zone)
	}
}

func TestUDPReportsTruncation(t *testing.T) {
	l := newLoop(t, nil)
	u := listenUDP(t, l)
	u.SetMaxSize(4)
	newUDPPeer(t, "127.0.0.1:0").send(u.LocalAddr(), "four", "longer", "end")
	var got trace
	u.OnDatagram(func(p []byte, _ netip.AddrPort, err error) {
		if got.add(fmt.Sprint(string(p), " ", err)); len(got) == 3 {
			must(t, u.Close())
		}
	})
	run(t, l)
	got.want(t, "four <nil>", "long "+evloop.ErrTruncated.Error(), "end <nil>")
}

func TestUDPFailedSendFailsAlone(t *testing.T) {
	for _, connected := range []bool{false, true} {
		t.Run(fmt.Sprint("connected=", connected), func(t *testing.T) {
			l := newLoop(t, nil)
			peer := newUDPPeer(t, "127.0.0.1:0")
			u, otherFamily := listenUDP(t, l), syscall.EAFNOSUPPORT
			if connected {
				u, otherFamily = dialUDP(t, l, peer.addr), syscall.EISCONN
			}
			sends := []struct {
				data string
				to   netip.AddrPort
				want error
			}{
				{strings.Repeat("x", 65510), peer.addr, syscall.EMSGSIZE}, // refused by the kernel
				{"a", peer.addr, nil},
				{"b", peer.addr, nil},
				{strings.Repeat("x", 65510), peer.addr, syscall.EMSGSIZE},
				{"c", peer.addr, nil},
				{strings.Repeat("x", 1<<20), peer.addr, syscall.EMSGSIZE},
				{"nowhere", netip.AddrPort{}, syscall.EDESTADDRREQ},
				{"v6", netip.AddrPortFrom(netip.IPv6Loopback(), peer.addr.Port()), otherFamily},
				{"d", netip.AddrPortFrom(netip.MustParseAddr("::ffff:127.0.0.1"), peer.addr.Port()), nil},
			}
			var order trace
			for i, s := range sends {
				u.SendTo([]byte(s.data), s.to, func(err error) {
					order.add(strconv.Itoa(i))
					wantErr(t, err, s.want)
				})
			}
			order.want(t)
			run(t, l)
			order.want(t, numberedDatagrams(len(sends))...)
			peer.want("a", "b", "c", "d")
		})
	}
}

func TestUDPLogsFailuresWithoutFlooding(t *testing.T) {
	logger, logged := textLogger()
	l := newLoop(t, &evloop.Options{Logger: logger})
	u := listenUDP(t, l)
	for range 100 {
		u.Send([]byte("to whom?"), nil)
	}
	run(t, l)
	wantMention(t, logged, "datagram not sent", syscall.EDESTADDRREQ.Error())
	if n := strings.Count(logged.String(), "\n"); n != 1 {
		t.Errorf("logged %d lines, want 1", n)
	}
}

// refusingPeer returns a peer whose port stays taken, but is closed to all but itself.
func refusingPeer(t *testing.T) (peer udpPeer, connectTo func(netip.AddrPort)) {
	testos.NeedSockets(t)
	peer = newUDPPeer(t, "127.0.0.1:0")
	raw, err := peer.SyscallConn()
	must(t, err)
	connectTo = func(to netip.AddrPort) {
		must(t, raw.Control(func(fd uintptr) { testos.Connect(t, fd, to) }))
	}
	connectTo(peer.addr)
	return peer, connectTo
}

func TestUDPReportsAClosedPortAndGoesOn(t *testing.T) {
	l := newLoop(t, nil)
	peer, connectTo := refusingPeer(t)
	u := dialUDP(t, l, peer.addr)
	var got trace
	u.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
		if from != peer.addr {
			t.Errorf("got the address %v, want %v", from, peer.addr)
		}
		if got.add(string(p)); len(got) == 2 {
			must(t, err)
			must(t, u.Close())
			return
		}
		wantErr(t, err, syscall.ECONNREFUSED)
		connectTo(u.LocalAddr())
		_, err = peer.Write([]byte("open now"))
		must(t, err)
	})
	u.Send([]byte("anyone?"), func(err error) { must(t, err) })
	run(t, l)
	got.want(t, "", "open now")
}

func TestUDPSendIsNotBlamedForAnEarlierOne(t *testing.T) {
	for _, receiving := range []bool{false, true} {
		t.Run(fmt.Sprint("receiving=", receiving), func(t *testing.T) {
			logger, logged := textLogger()
			l := newLoop(t, &evloop.Options{Logger: logger})
			peer, connectTo := refusingPeer(t)
			u := dialUDP(t, l, peer.addr)
			send := func(text string) {
				must(t, errorOf(t, l, func(done func(error)) { u.Send([]byte(text), done) }))
			}
			send("refused")
			must(t, u.Control(func(fd int) error { // waits for the error without taking it
				return testos.AwaitSocket(fd, true, patience)
			}))
			connectTo(u.LocalAddr())
			if receiving {
				u.OnDatagram(func(_ []byte, _ netip.AddrPort, err error) {
					fmt.Fprint(logged, "callback: ", err)
					u.Pause()
				})
			}
			send("innocent")
			peer.want("innocent")
			wantMention(t, logged, syscall.ECONNREFUSED.Error())
			if strings.HasPrefix(logged.String(), "callback: ") != receiving {
				t.Errorf("the error went to the wrong place: %s", logged)
			}
		})
	}
}

func TestUDPPauseInABatchLosesNothing(t *testing.T) {
	l := newLoop(t, nil)
	peer, datagrams := newUDPPeer(t, "127.0.0.1:0"), numberedDatagrams(60)
	var got [2]*trace // two sockets, so that each overwrites the buffers that the other was lent
	for i := range got {
		u, paused := listenUDP(t, l), false
		peer.send(u.LocalAddr(), datagrams[30*i:30*i+30]...)
		got[i] = collectDatagrams(t, u, 30, func() {
			if paused {
				t.Error("a datagram arrived during Pause")
			}
			if paused = len(*got[i])%2 == 0; paused {
				u.Pause()
				l.Immediate(func() { paused = false; u.Resume() })
			}
		})
	}
	run(t, l)
	got[0].want(t, datagrams[:30]...)
	got[1].want(t, datagrams[30:]...)
}

func TestUDPPanicLosesNoOtherDatagram(t *testing.T) {
	for _, onPanic := range []func(*evloop.PanicError){nil, func(*evloop.PanicError) {}} {
		l := newLoop(t, &evloop.Options{OnPanic: onPanic})
		u, datagrams := listenUDP(t, l), numberedDatagrams(20)
		newUDPPeer(t, "127.0.0.1:0").send(u.LocalAddr(), datagrams...)
		got := collectDatagrams(t, u, len(datagrams), func() { panic("bad datagram") })
		for panicOf(func() { run(t, l) }) != nil {
		}
		got.want(t, datagrams...)
	}
}

func TestUDPBusySocketLetsTimersRun(t *testing.T) {
	l := newLoop(t, nil)
	u, peer := listenUDP(t, l), newUDPPeer(t, "127.0.0.1:0")
	peer.send(u.LocalAddr(), numberedDatagrams(40)...)
	var received, timerAt int
	collectDatagrams(t, u, 1000, func() {
		if received++; received == 1 {
			l.AfterFunc(0, func() { timerAt = received })
		}
		if u.Active() {
			peer.send(u.LocalAddr(), "more") // so that the socket is never empty
		}
	})
	run(t, l)
	if timerAt == 0 || timerAt > 100 {
		t.Errorf("the timer ran after %d datagrams", timerAt)
	}
}

func TestUDPSendsLeaveBeforeTheLoopSleeps(t *testing.T) {
	l := newLoop(t, &evloop.Options{MaxUDPQueue: 50}) // what is merely gathered must not fill it
	u, peer, datagrams := listenUDP(t, l), newUDPPeer(t, "127.0.0.1:0"), numberedDatagrams(120)
	runInBackground(t, l)
	must(t, l.Post(func() {
		for _, d := range datagrams {
			u.SendTo([]byte(d), peer.addr, nil)
		}
	}))
	peer.want(datagrams...)
}

func TestUDPCloseSendsWhatWasQueued(t *testing.T) {
	l := newLoop(t, nil)
	u, peer := listenUDP(t, l), newUDPPeer(t, "127.0.0.1:0")
	var got trace
	u.OnClose(func(err error) { got.add(fmt.Sprint("closed ", err)) })
	u.SendTo([]byte("early"), peer.addr, func(err error) { got.add(fmt.Sprint("sent ", err)) })
	must(t, u.Close())
	u.SendTo([]byte("late"), peer.addr, func(err error) {
		got.add("refused")
		wantErr(t, err, net.ErrClosed)
	})
	run(t, l)
	got.want(t, "sent <nil>", "refused", "closed <nil>")
	peer.want("early")
	wantErr(t, u.Close(), evloop.ErrClosed)
	wantErr(t, u.Control(func(int) error { return nil }), evloop.ErrClosed)
}

func TestUDPOnAClosingLoop(t *testing.T) {
	l := newLoop(t, nil)
	u, peer := listenUDP(t, l), newUDPPeer(t, "127.0.0.1:0")
	var got trace
	u.OnClose(func(err error) { got.add(fmt.Sprint(err)) })
	u.SendTo([]byte("farewell"), peer.addr, func(err error) { got.add(fmt.Sprint(err)) })
	l.DialUDP(context.Background(), "udp", peer.addr.String(), func(_ *evloop.UDP, err error) { wantErr(t, err, evloop.ErrClosed) })
	must(t, l.Close())
	got.want(t, "<nil>", evloop.ErrClosed.Error())
	peer.want("farewell")

	u.Pause()
	u.Resume()
	wantMention(t, panicOf(func() { u.Send(nil, nil) }), "closed loop")
	_, err := l.ListenUDP("udp", "127.0.0.1:0")
	wantErr(t, err, evloop.ErrClosed)
}

func TestUDPKeepsTheLoopAliveWhileReceiving(t *testing.T) {
	l := newLoop(t, nil)
	u := listenUDP(t, l)
	receive := func() { u.OnDatagram(func([]byte, netip.AddrPort, error) {}) }
	for i, step := range []func(){nop, receive, u.Pause, u.Resume, u.Unref, u.Ref} {
		if step(); l.Alive() != (i%2 == 1) {
			t.Errorf("after step %d, Alive is %v", i, l.Alive())
		}
	}
}

func TestUDPAdoptionKeepsWaitingDatagrams(t *testing.T) {
	l := newLoop(t, nil)
	old, large := newUDPPeer(t, "127.0.0.1:0"), string(bytes.Repeat([]byte("0123456789"), 900))
	newUDPPeer(t, "127.0.0.1:0").send(old.addr, "before", large)
	u, err := l.AdoptUDP(old.UDPConn)
	must(t, err)
	if u.LocalAddr() != old.addr || u.RemoteAddr().IsValid() {
		t.Errorf("the addresses are %v and %v", u.LocalAddr(), u.RemoteAddr())
	}
	got := collectDatagrams(t, u, 2, nop)
	run(t, l)
	got.want(t, "before", large)
	_, err = l.AdoptUDP(old.UDPConn)
	wantErr(t, err, net.ErrClosed)
}

func TestUDPRefusesBadArguments(t *testing.T) {
	l := newLoop(t, nil)
	u := listenUDP(t, l)
	_, err := l.ListenUDP("udp", u.LocalAddr().String())
	wantErr(t, err, syscall.EADDRINUSE)
	_, err = l.ListenUDP("tcp", "127.0.0.1:0")
	wantMention(t, err, "udp4")
	wantMention(t, panicOf(func() { u.OnDatagram(nil) }), "OnDatagram", "nil")

	dial := func(ctx context.Context, network, address string) error {
		_, err := resultOf(t, l, func(done func(*evloop.UDP, error)) { l.DialUDP(ctx, network, address, done) })
		return err
	}
	wantMention(t, dial(t.Context(), "tcp", u.LocalAddr().String()), "udp4")
	wantMention(t, dial(t.Context(), "udp", "127.0.0.1"), "missing port")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantErr(t, dial(ended, "udp", u.LocalAddr().String()), context.Canceled)
	l.DialUDP(t.Context(), "udp", u.LocalAddr().String(), nil) // must not leak
	run(t, l)
}
