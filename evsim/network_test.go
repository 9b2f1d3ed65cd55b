package evsim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
)

func TestLatencyIsExactWhenItsBoundsMeet(t *testing.T) {
	s := newSim(t, 1, fixedLatency(10*time.Millisecond))
	var connected, answered time.Duration
	s.Host("server", listens(echo))
	s.Host("client", dials(t, func(c *evloop.Stream) {
		connected = s.Elapsed()
		_, _ = c.Write([]byte("ping"))
		c.OnData(func(p []byte) int {
			answered = s.Elapsed()
			return len(p)
		})
	}))
	must(t, s.Run(time.Hour))
	if connected != 20*time.Millisecond || answered != 40*time.Millisecond || s.Elapsed() != time.Hour {
		t.Errorf("connected at %v, answered at %v, ended at %v", connected, answered, s.Elapsed())
	}
}

func TestWritesArriveSplitAndJoined(t *testing.T) {
	s := newSim(t, 1, nil)
	var sizes []int
	s.Host("server", listens(func(c *evloop.Stream) {
		c.OnData(func(p []byte) int {
			sizes = append(sizes, len(p))
			return len(p)
		})
	}))
	s.Host("client", dials(t, func(c *evloop.Stream) {
		c.Loop().Every(5*time.Millisecond, func() { _, _ = c.Write(make([]byte, 100)) })
	}))
	must(t, s.Run(time.Second))
	if slices.Min(sizes) >= 100 || slices.Max(sizes) <= 100 {
		t.Errorf("writes of 100 bytes arrived as %v", sizes)
	}
}

func TestBuffersAreFinite(t *testing.T) {
	s := newSim(t, 1, &evsim.Options{Loss: 0.2})
	var got record
	var server, client *evloop.Stream
	sent := pattern(4 << 20)
	s.Host("server", listens(func(c *evloop.Stream) { server = c }))
	s.Host("client", dials(t, func(c *evloop.Stream) {
		client = c
		_, _ = c.Write(sent)
	}))
	must(t, s.Run(time.Minute))
	if n := client.Buffered(); n < len(sent)-(600<<10) || n == len(sent) {
		t.Errorf("the backlog is %d of %d", n, len(sent))
	}
	got.read(server) // between runs, as a test will
	must(t, client.Close())
	must(t, s.Run(time.Minute))
	if !bytes.Equal(got.data, sent) || !got.closed || got.err != nil {
		t.Errorf("got %d bytes, closed %v with %v", len(got.data), got.closed, got.err)
	}
}

func TestPartitionIsSilentAndLosesNothing(t *testing.T) {
	s := newSim(t, 1, nil)
	var got record
	var client *evloop.Stream
	s.Host("server", listens(echo))
	s.Host("client", dials(t, func(c *evloop.Stream) {
		client = c
		got.read(c)
	}))
	must(t, s.Run(time.Second))
	sent := pattern(1 << 20)
	_, _ = client.Write(sent)
	must(t, s.Run(0))
	s.Partition("server", "client")
	s.Partition("client", "server")
	must(t, s.Run(time.Hour))
	if len(got.data) > 0 || got.closed {
		t.Fatalf("across a partition came %d bytes, closed %v", len(got.data), got.closed)
	}
	s.Heal("client", "server")
	must(t, s.Run(time.Minute))
	if !bytes.Equal(got.data, sent) {
		t.Fatalf("after healing got %d bytes", len(got.data))
	}

	s.Partition("client", "server")
	s.Crash("server")
	must(t, s.Run(time.Hour))
	if got.closed {
		t.Fatal("a reset crossed the partition")
	}
	s.Heal("server", "client")
	must(t, s.Run(time.Second))
	if !errors.Is(got.err, syscall.ECONNRESET) {
		t.Errorf("after healing: %v", got.err)
	}
}

func TestDialFailures(t *testing.T) {
	s := newSim(t, 1, nil)
	s.Host("server", listens(func(*evloop.Stream) { t.Error("a dial got through") }))
	s.Host("private", func(l *evloop.Loop) error {
		_, err := l.Listen("tcp", "localhost:7000", echo)
		return err
	})
	s.Host("down", listens(echo))
	s.Host("client", func(*evloop.Loop) error { return nil })
	s.Crash("down")
	s.Partition("client", "server")
	left := 0
	s.Host("dialler", func(l *evloop.Loop) error {
		s.Partition("dialler", "server")
		soon, _ := l.WithTimeout(background, time.Second)
		for _, c := range []struct {
			ctx              context.Context
			network, address string
			want             error
		}{
			{background, "tcp", "client:7000", syscall.ECONNREFUSED},
			{background, "tcp", "private:7000", syscall.ECONNREFUSED},
			{background, "tcp", "down:7000", syscall.ECONNREFUSED},
			{background, "tcp", "127.0.0.1:7000", syscall.ECONNREFUSED},
			{background, "tcp", ":7000", syscall.ECONNREFUSED},
			{background, "tcp", "server:7000", os.ErrDeadlineExceeded},
			{soon, "tcp", "server:7000", context.DeadlineExceeded},
			{background, "unix", "/socket", errors.ErrUnsupported},
			{background, "tcp6", "server:7000", errors.ErrUnsupported},
			{background, "tcp", "nobody:7000", nil},
			{background, "tcp", "server", nil},
			{background, "tcp", "server:70000", nil},
		} {
			left++
			l.Dial(c.ctx, c.network, c.address, func(_ *evloop.Stream, err error) {
				left--
				if !errors.As(err, new(*net.OpError)) || c.want != nil && !errors.Is(err, c.want) {
					t.Errorf("%s: got %v, want %v", c.address, err, c.want)
				}
			})
		}
		return nil
	})
	must(t, s.Run(time.Hour))
	s.Heal("dialler", "server")
	must(t, s.Run(time.Second))
	if left != 0 {
		t.Errorf("%d dials have not finished", left)
	}
}

func TestBinding(t *testing.T) {
	s := newSim(t, 1, nil)
	s.Host("other", listens(echo))
	var got record
	s.Host("Self", func(l *evloop.Loop) error {
		ln, err := l.Listen("tcp", "", echo)
		must(t, err)
		port := ln.Addr().(*net.TCPAddr).Port
		for address, want := range map[string]error{
			fmt.Sprint("self:", port): syscall.EADDRINUSE, fmt.Sprint("[::]:", port): syscall.EADDRINUSE, "other:1": syscall.EADDRNOTAVAIL,
		} {
			if _, err := l.Listen("tcp", address, echo); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", address, err, want)
			}
		}
		_, err = l.Listen("udp", ":1", echo)
		wantError(t, err, "unknown network")
		_, err = l.ListenUDP("udp", "other:1")
		wantError(t, err, "bind")
		_, err = l.ListenUDP("udp", "nobody:1")
		wantError(t, err, "no such host")
		l.Dial(background, "tcp", ln.Addr().String(), func(c *evloop.Stream, err error) {
			must(t, err)
			got.read(c)
			_, _ = c.Write([]byte(c.RemoteAddr().(*net.TCPAddr).IP.String()))
		})
		return nil
	})
	s.Partition("self", "self")
	must(t, s.Run(time.Millisecond))
	if string(got.data) != "127.0.0.1" {
		t.Errorf("over loopback got %q", got.data)
	}
}

func TestClosingAListenerResetsItsQueue(t *testing.T) {
	s := newSim(t, 1, nil)
	s.Host("server", func(l *evloop.Loop) error {
		ln, err := l.Listen("tcp", ":7000", echo)
		ln.SetMaxConns(1)
		l.AfterFunc(time.Second, func() { _ = ln.Close() })
		return err
	})
	var a, b record
	s.Host("a", dials(t, a.read))
	must(t, s.Run(time.Second/2))
	s.Host("b", dials(t, b.read))
	must(t, s.Run(time.Minute))
	if a.closed || !errors.Is(b.err, syscall.ECONNRESET) {
		t.Errorf("the accepted one closed: %v; the waiting one got %v", a.closed, b.err)
	}
}

func TestLookUps(t *testing.T) {
	s := newSim(t, 1, nil)
	got := map[string]string{}
	s.Host("db", func(l *evloop.Loop) error {
		for _, name := range []string{"DB.", "localhost", "192.0.2.1", "example.com"} {
			l.LookupHost(background, nil, name, func(a []netip.Addr, err error) { got[name] = fmt.Sprint(a, err) })
		}
		for _, addr := range []string{"10.0.0.1", "127.0.0.1", "10.0.0.9"} {
			l.ResolveAddr(background, nil, netip.MustParseAddr(addr), func(n []string, err error) { got[addr] = fmt.Sprint(n, err) })
		}
		l.ResolveMX(background, nil, "db", func(_ []*net.MX, err error) { got["mx"] = fmt.Sprint(err) })
		return nil
	})
	must(t, s.Run(time.Second))
	for name, want := range map[string]string{
		"DB.": "[10.0.0.1] <nil>", "localhost": "[127.0.0.1] <nil>", "192.0.2.1": "[192.0.2.1] <nil>",
		"example.com": "[] lookup example.com: no such host", "10.0.0.1": "[db] <nil>", "127.0.0.1": "[localhost] <nil>",
		"10.0.0.9": "[] lookup 10.0.0.9: no such host", "mx": "lookup db: a simulation has no such record",
	} {
		if got[name] != want {
			t.Errorf("%s: got %q, want %q", name, got[name], want)
		}
	}
}

// sendNumbers sends 1000 datagrams, a millisecond apart, and returns the numbers that arrive.
func sendNumbers(t *testing.T, loss float64, partitioned bool) (got []int) {
	s := newSim(t, 1, &evsim.Options{Loss: loss})
	s.Host("server", func(l *evloop.Loop) error {
		u, err := l.ListenUDP("udp", ":53")
		u.OnDatagram(func(p []byte, _ netip.AddrPort, _ error) { got = append(got, int(p[0])<<8|int(p[1])) })
		return err
	})
	s.Host("client", func(l *evloop.Loop) error {
		l.DialUDP(background, "udp", "server:53", func(u *evloop.UDP, err error) {
			must(t, err)
			for i := range 1000 {
				l.AfterFunc(time.Duration(i)*time.Millisecond, func() { u.Send([]byte{byte(i >> 8), byte(i)}, nil) })
			}
		})
		return nil
	})
	if partitioned {
		s.Partition("client", "server")
	}
	must(t, s.Run(time.Minute))
	s.Heal("client", "server")
	must(t, s.Run(time.Minute))
	return got
}

func TestDatagramsAreReorderedLostAndDuplicated(t *testing.T) {
	if got := sendNumbers(t, 0, false); len(got) != 1000 || slices.IsSorted(got) {
		t.Errorf("with no loss %d arrived, in order: %v", len(got), slices.IsSorted(got))
	}
	got := sendNumbers(t, 0.2, false)
	distinct := len(slices.Compact(slices.Sorted(slices.Values(got))))
	if twice := len(got) - distinct; distinct < 750 || distinct > 850 || twice < 40 || twice > 120 {
		t.Errorf("%d arrived, %d of them twice", distinct, twice)
	}
	if got := sendNumbers(t, 0, true); got != nil {
		t.Errorf("%d crossed a partition", len(got))
	}
}

func TestDatagramRepliesAndErrors(t *testing.T) {
	s := newSim(t, 1, &evsim.Options{Loop: quiet})
	var deaf *evloop.UDP
	s.Host("server", func(l *evloop.Loop) error {
		deaf, _ = l.ListenUDP("udp", ":9")
		u, err := l.ListenUDP("udp", ":7")
		u.OnDatagram(func(p []byte, from netip.AddrPort, _ error) { u.SendTo(p, from, nil) })
		return err
	})
	got := map[string]error{}
	s.Host("client", func(l *evloop.Loop) error {
		for _, address := range []string{"server:7", "server:8", "nobody:7", "192.0.2.1:7"} {
			l.DialUDP(background, "udp", address, func(u *evloop.UDP, err error) {
				got[address] = err
				if err == nil {
					got[address] = errors.New("no answer")
					u.OnDatagram(func(_ []byte, _ netip.AddrPort, err error) { got[address] = err })
					u.Send([]byte("hello"), nil)
				}
			})
		}
		l.DialUDP(background, "udp", "server:7", nil)
		u, err := l.ListenUDP("udp", ":0")
		for _, to := range []string{"224.0.0.1:1", "192.0.2.1:1", "10.0.0.1:0"} {
			u.SendTo(nil, netip.MustParseAddrPort(to), func(err error) { got[to] = err })
		}
		u.SendTo(make([]byte, 65508), netip.MustParseAddrPort("10.0.0.1:7"), func(err error) { got["large"] = err })
		for range 100 {
			u.SendTo(make([]byte, 60000), netip.MustParseAddrPort("10.0.0.1:9"), nil)
		}
		return err
	})
	must(t, s.Run(time.Second))
	for name, want := range map[string]error{
		"server:7": nil, "server:8": syscall.ECONNREFUSED, "192.0.2.1:7": syscall.EHOSTUNREACH, "224.0.0.1:1": errors.ErrUnsupported,
		"192.0.2.1:1": syscall.EHOSTUNREACH, "10.0.0.1:0": syscall.EINVAL, "large": syscall.EMSGSIZE,
	} {
		if err, ok := got[name]; !ok || !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	wantError(t, got["nobody:7"], "no such host")
	kept := 0
	deaf.OnDatagram(func([]byte, netip.AddrPort, error) { kept++ })
	must(t, s.Run(0))
	if kept != 5 {
		t.Errorf("a socket that was not read kept %d large datagrams", kept)
	}
}
