package test_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/dnstest"
)

var (
	wwwV4 = netip.MustParseAddr("192.0.2.7")
	wwwV6 = netip.MustParseAddr("2001:db8::7")
)

// newNameServer returns a resolver for a zone on loopback. Queries for names that
// begin with "hang" get no answer, and are announced on hung.
func newNameServer(t *testing.T) (_ *net.Resolver, hung <-chan string) {
	t.Helper()
	names := make(chan string, 1000)
	server, err := dnstest.Start(dnstest.Zone{
		Hosts: map[string][]netip.Addr{"www.example.test.": {wwwV4, wwwV6}},
		MX:    map[string][]net.MX{"example.test.": {{Host: "b.example.test.", Pref: 20}, {Host: "a.example.test.", Pref: 10}}},
		Hang: func(name string) bool {
			hang := strings.HasPrefix(name, "hang")
			if hang {
				names <- name
			}
			return hang
		},
	})
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	return server.Resolver(), names
}

type hostQuery = func(*evloop.Loop, context.Context, *net.Resolver, string, func([]netip.Addr, error))

var hostQueries = map[string]hostQuery{"LookupHost": (*evloop.Loop).LookupHost, "ResolveHost": (*evloop.Loop).ResolveHost}

func TestHostQueriesFindAddresses(t *testing.T) {
	for name, query := range hostQueries {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			resolver, _ := newNameServer(t)
			for host, want := range map[string][]netip.Addr{
				"www.example.test.": {wwwV4, wwwV6},
				"WWW.Example.TEST.": {wwwV4, wwwV6},
				"192.0.2.7":         {wwwV4},
				"fe80::1%lo":        {netip.MustParseAddr("fe80::1%lo")},
			} {
				got, err := resultOf(t, l, func(done func([]netip.Addr, error)) { query(l, t.Context(), resolver, host, done) })
				if slices.SortFunc(got, netip.Addr.Compare); err != nil || !slices.Equal(got, want) {
					t.Errorf("%s: got %v, %v; want %v", host, got, err, want)
				}
			}
		})
	}
}

func TestFailedHostQueriesNameTheCause(t *testing.T) {
	l := newLoop(t, nil)
	resolver, _ := newNameServer(t)
	for name, query := range hostQueries {
		for host, want := range map[string]string{
			"nobody.example.test.": "no such host",
			"":                     "no name",
			"www.example.test.\r":  "blank",
			"bücher.example.test.": "punycode",
		} {
			_, err := resultOf(t, l, func(done func([]netip.Addr, error)) { query(l, t.Context(), resolver, host, done) })
			if dnsErr, ok := errors.AsType[*net.DNSError](err); !ok || !strings.Contains(dnsErr.Err, want) {
				t.Errorf("%s(%q): got %v, want %q", name, host, err, want)
			}
		}
	}
}

func TestReverseQueriesFindNames(t *testing.T) {
	l := newLoop(t, nil)
	resolver, _ := newNameServer(t)
	for _, query := range []func(context.Context, *net.Resolver, netip.Addr, func([]string, error)){l.LookupAddr, l.ResolveAddr} {
		for _, addr := range []netip.Addr{wwwV4, wwwV6, wwwV6.WithZone("lo"), {}} {
			got, err := resultOf(t, l, func(done func([]string, error)) { query(t.Context(), resolver, addr, done) })
			if !addr.IsValid() {
				if _, ok := errors.AsType[*net.DNSError](err); !ok {
					t.Errorf("the zero address: got %v, %v", got, err)
				}
			} else if err != nil || !slices.Equal(got, []string{"www.example.test."}) {
				t.Errorf("%v: got %v, %v", addr, got, err)
			}
		}
	}
}

func TestResolveMXPutsThePreferredServerFirst(t *testing.T) {
	l := newLoop(t, nil)
	resolver, _ := newNameServer(t)
	got, err := resultOf(t, l, func(done func([]*net.MX, error)) { l.ResolveMX(t.Context(), resolver, "example.test.", done) })
	must(t, err)
	if len(got) != 2 || *got[0] != (net.MX{Host: "a.example.test.", Pref: 10}) || got[1].Pref != 20 {
		t.Errorf("got %v", got)
	}
}

func TestHungLookupsStallNeitherFilesNorJobsNorClose(t *testing.T) {
	l := newLoop(t, &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 2})})
	resolver, hung := newNameServer(t)
	var errs []error
	for i := range 50 {
		l.LookupHost(t.Context(), resolver, fmt.Sprintf("hang%d.example.test.", i), func(_ []netip.Addr, err error) { errs = append(errs, err) })
	}
	for seen := map[string]bool{}; len(seen) < 2; {
		seen[await(t, hung)] = true
	}

	_, err := resultOf(t, l, func(done func(fs.FileInfo, error)) { l.Stat(t.Context(), ".", done) })
	must(t, err)
	_, err = resultOf(t, l, func(done func(int, error)) {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) { return 0, nil }, done)
	})
	must(t, err)
	if len(errs) != 0 {
		t.Fatalf("look-ups ended first: %v", errs)
	}

	must(t, l.Close())
	if len(errs) != 50 {
		t.Errorf("%d look-ups were completed", len(errs))
	}
	for _, err := range errs {
		wantErr(t, err, evloop.ErrClosed)
	}
}

// stuckConn is a socket with no timeout: only closing it ends a read.
type stuckConn struct{ *net.UDPConn }

func (stuckConn) SetDeadline(time.Time) error { return nil }

// newStuckResolver is newNameServer with sockets that never time out.
func newStuckResolver(t *testing.T) (_ *net.Resolver, hung <-chan string) {
	resolver, hung := newNameServer(t)
	dial := resolver.Dial
	resolver.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return stuckConn{conn.(*net.UDPConn)}, nil
	}
	return resolver, hung
}

func TestCloseEndsTheQueriesOfADial(t *testing.T) {
	dialer := new(net.Dialer)
	l := newLoop(t, &evloop.Options{Dialer: dialer}) // which looks for what they leave behind
	var hung <-chan string
	dialer.Resolver, hung = newStuckResolver(t)
	var streamErr, udpErr error
	l.Dial(t.Context(), "tcp4", "hang1.example.test.:1", func(_ *evloop.Stream, err error) { streamErr = err })
	l.DialUDP(t.Context(), "udp4", "hang2.example.test.:1", func(_ *evloop.UDP, err error) { udpErr = err })
	await(t, hung)
	await(t, hung)
	must(t, l.Close())
	wantErr(t, streamErr, evloop.ErrClosed)
	wantErr(t, udpErr, evloop.ErrClosed)
}

func TestShutdownEndsQueriesWithErrClosed(t *testing.T) {
	const host = "hang.example.test."
	for name, start := range map[string]func(*evloop.Loop, *net.Resolver, func(error)){
		"LookupHost": func(l *evloop.Loop, r *net.Resolver, done func(error)) {
			l.LookupHost(t.Context(), r, host, errorOnly[[]netip.Addr](done))
		},
		"ResolveMX": func(l *evloop.Loop, r *net.Resolver, done func(error)) {
			l.ResolveMX(t.Context(), r, host, errorOnly[[]*net.MX](done))
		},
		"DialUDP": func(l *evloop.Loop, _ *net.Resolver, done func(error)) {
			l.DialUDP(t.Context(), "udp", host+":53", errorOnly[*evloop.UDP](done))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dialer := new(net.Dialer)
			l := newLoop(t, &evloop.Options{Dialer: dialer})
			resolver, hung := newStuckResolver(t)
			dialer.Resolver = resolver
			var got error
			start(l, resolver, func(err error) { got = err })
			await(t, hung)
			l.Shutdown(0)
			wantErr(t, l.Run(t.Context()), os.ErrDeadlineExceeded)
			run(t, l)
			wantErr(t, got, evloop.ErrClosed)
		})
	}
}

func TestContextEndsAQueryToASilentServer(t *testing.T) {
	l := newLoop(t, nil)
	resolver, hung := newStuckResolver(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := resultOf(t, l, func(done func([]*net.MX, error)) {
		l.ResolveMX(ctx, resolver, "hang.example.test.", done)
		await(t, hung)
		cancel()
	})
	wantErr(t, err, context.Canceled)

	ctx, cancel = context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = resultOf(t, l, func(done func([]netip.Addr, error)) { l.LookupHost(ctx, resolver, "hang.example.test.", done) })
	wantErr(t, err, context.DeadlineExceeded)
}
