package test_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testbuild"
	"github.com/evloop/evloop/internal/testos"
)

// congestedUDP returns a socket that has been given n datagrams, more than the kernel
// takes until far is read, and their results so far. Loopback UDP drops rather than
// pushes back, so a Unix datagram socket is put in the place of the descriptor.
func congestedUDP(t *testing.T, l *evloop.Loop, n int) (u *evloop.UDP, far int, results *[]error) {
	u, results = dialUDP(t, l, newUDPPeer(t, "127.0.0.1:0").addr), new([]error)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(pair[1]) })
	must(t, unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_SNDBUF, 4096))
	must(t, u.Control(func(fd int) error { return errors.Join(unix.Dup3(pair[0], fd, unix.O_CLOEXEC), unix.Close(pair[0])) }))
	for _, d := range numberedDatagrams(n) {
		u.Send([]byte(d), func(err error) { *results = append(*results, err) })
	}
	must(t, l.RunNoWait())
	if u.Queued() == 0 {
		t.Fatal("the kernel took every datagram")
	}
	return u, pair[1], results
}

func countErrors(errs []error, want error) (n int) {
	for _, err := range errs {
		if errors.Is(err, want) {
			n++
		}
	}
	return n
}

func TestUDPQueueIsBoundedAndCloseDrainsIt(t *testing.T) {
	const limit, total = 100, 300
	l := newLoop(t, &evloop.Options{MaxUDPQueue: limit})
	u, far, results := congestedUDP(t, l, total)
	if u.Queued() != limit {
		t.Errorf("%d datagrams are queued, want %d", u.Queued(), limit)
	}
	accepted := total - countErrors(*results, evloop.ErrQueueFull)
	u.Unref()
	u.OnClose(func(err error) { *results = append(*results, err) })
	must(t, u.Close())

	var got trace
	var reader *evloop.Hook
	reader = l.NewIdle(func() {
		buf := make([]byte, 16)
		if n, err := unix.Read(far, buf); !errors.Is(err, unix.EAGAIN) {
			must(t, err)
			got.add(string(buf[:n]))
		}
		if len(got) == accepted {
			must(t, reader.Close())
		}
	})
	run(t, l)
	got.want(t, numberedDatagrams(accepted)...)
	if n := countErrors(*results, nil); n != accepted+1 || len(*results) != total+1 {
		t.Errorf("%d of %d sends and closes succeeded, want %d of %d", n, len(*results), accepted+1, total+1)
	}
}

func TestUDPCloseGivesUpWithoutProgress(t *testing.T) {
	l := newLoop(t, &evloop.Options{CloseTimeout: 10 * time.Millisecond})
	u, _, results := congestedUDP(t, l, 100)
	stuck := u.Queued()
	u.OnClose(func(err error) { *results = append(*results, err) })
	must(t, u.Close())
	run(t, l)
	if n := countErrors(*results, os.ErrDeadlineExceeded); n != stuck+1 {
		t.Errorf("%d timeouts, want one for each of %d datagrams and one for OnClose", n, stuck)
	}
}

func TestUDPLoopCloseReportsDroppedDatagrams(t *testing.T) {
	l := newLoop(t, nil)
	u, _, results := congestedUDP(t, l, 100)
	stuck := u.Queued()
	wantMention(t, l.Close(), "dropped datagrams")
	if n := countErrors(*results, evloop.ErrClosed); n != stuck {
		t.Errorf("%d sends failed, want %d", n, stuck)
	}
}

func TestUDPErrorQueueThatNobodyReadsDoesNotSpin(t *testing.T) {
	l := newLoop(t, nil)
	u, gone := listenUDP(t, l), newUDPPeer(t, "127.0.0.1:0")
	must(t, gone.Close())
	must(t, u.Control(func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_RECVERR, 1) }))
	var got error
	u.OnDatagram(func(_ []byte, _ netip.AddrPort, err error) {
		got = err
		l.AfterFunc(20*time.Millisecond, l.Stop)
	})
	u.SendTo(nil, gone.addr, nil)
	ticks := 0
	l.NewCheck(func() { ticks++ })
	run(t, l)
	wantErr(t, got, unix.ECONNREFUSED)
	if ticks > 20 {
		t.Errorf("the loop made %d ticks with nothing to do", ticks)
	}
}

func TestUDPCarriesTheLargestDatagram(t *testing.T) {
	l := newLoop(t, nil)
	u, largest := listenUDP(t, l), strings.Repeat("x", 65507)
	u.SendTo([]byte(largest), u.LocalAddr(), nil)
	got := collectDatagrams(t, u, 1, nop)
	run(t, l)
	if (*got)[0] != largest {
		t.Errorf("got %d bytes, want %d", len((*got)[0]), len(largest))
	}
}

func TestUDPReceivesMulticast(t *testing.T) {
	l := newLoop(t, nil)
	loopback, err := net.InterfaceByName("lo")
	must(t, err)
	group := netip.MustParseAddr("239.255.77.77")
	conn, err := net.ListenMulticastUDP("udp4", loopback, &net.UDPAddr{IP: group.AsSlice()})
	must(t, err)
	member, err := l.AdoptUDP(conn)
	must(t, err)
	sender := listenUDP(t, l)
	must(t, sender.Control(func(fd int) error {
		return unix.SetsockoptInet4Addr(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, [4]byte{127, 0, 0, 1})
	}))
	sender.SendTo([]byte("to all"), netip.AddrPortFrom(group, member.LocalAddr().Port()), func(err error) { must(t, err) })
	got := collectDatagrams(t, member, 1, nop)
	run(t, l)
	got.want(t, "to all")
}

func TestUDPDoesNotAllocatePerDatagram(t *testing.T) {
	testos.NeedNative(t, "batches of datagrams")
	if testbuild.With("-race", "true") || testbuild.With("-tags", "kqueuemodel") {
		t.Skip("the portable receive allocates the sender's address")
	}
	l := newLoop(t, nil)
	u := listenUDP(t, l)
	var sent int
	done := func(error) { sent++ }
	u.OnDatagram(func(p []byte, from netip.AddrPort, _ error) { u.SendTo(p, from, done) })
	for range 20 {
		u.SendTo(make([]byte, 64), u.LocalAddr(), nil)
	}
	if n := testing.AllocsPerRun(100, func() { must(t, l.RunOnce()) }); n > 0 || sent < 1000 {
		t.Errorf("%v allocations a tick, with %d datagrams in all", n, sent)
	}
}
