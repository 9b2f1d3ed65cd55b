package evloop

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
)

// LookupHost finds host's addresses the way the system does, like getaddrinfo and
// Node's dns.lookup. A nil resolver means [net.DefaultResolver].
//
// The system's resolver may hold a thread, so look-ups run on the pool, in slots that
// they share with nothing else. A failure is a [*net.DNSError]. The end of ctx and
// [Loop.Close] cut short a look-up that has begun, provided that the resolver's Dial,
// if it has one, honours its context.
func (l *Loop) LookupHost(ctx context.Context, resolver *net.Resolver, host string, done func([]netip.Addr, error)) {
	startQuery(ctx, l, laneLookup, "LookupHost", resolver, host, hostAddrs, done)
}

// LookupAddr finds addr's names the way the system does, like getnameinfo. It runs as
// [Loop.LookupHost] does.
func (l *Loop) LookupAddr(ctx context.Context, resolver *net.Resolver, addr netip.Addr, done func([]string, error)) {
	startQuery(ctx, l, laneLookup, "LookupAddr", resolver, reverseName(addr), (*net.Resolver).LookupAddr, done)
}

// ResolveHost is [Loop.LookupHost] with Go's own DNS client, which reads the hosts
// file and then asks the name servers. It holds no thread and so takes no slot; it
// counts as a [Go] call.
func (l *Loop) ResolveHost(ctx context.Context, resolver *net.Resolver, host string, done func([]netip.Addr, error)) {
	startQuery(ctx, l, noLane, "ResolveHost", resolver, host, hostAddrs, done)
}

// ResolveAddr finds addr's names. It runs as [Loop.ResolveHost] does.
func (l *Loop) ResolveAddr(ctx context.Context, resolver *net.Resolver, addr netip.Addr, done func([]string, error)) {
	startQuery(ctx, l, noLane, "ResolveAddr", resolver, reverseName(addr), (*net.Resolver).LookupAddr, done)
}

// ResolveMX finds a domain's mail servers, the preferred first. It runs as
// [Loop.ResolveHost] does.
func (l *Loop) ResolveMX(ctx context.Context, resolver *net.Resolver, domain string, done func([]*net.MX, error)) {
	startQuery(ctx, l, noLane, "ResolveMX", resolver, domain, (*net.Resolver).LookupMX, done)
}

// reverseName returns addr as a reverse query takes it: empty if it is invalid.
func reverseName(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.WithZone("").String()
}

// hostAddrs is not LookupNetIP, which drops zones and gives IPv4 addresses as IPv6.
func hostAddrs(r *net.Resolver, ctx context.Context, host string) ([]netip.Addr, error) {
	found, err := r.LookupIPAddr(ctx, host)
	var addrs []netip.Addr
	for _, ip := range found {
		if addr, ok := netip.AddrFromSlice(ip.IP); ok {
			addrs = append(addrs, addr.Unmap().WithZone(ip.Zone))
		}
	}
	return addrs, err
}

func startQuery[T any](ctx context.Context, l *Loop, kind laneKind, where string, resolver *net.Resolver, name string,
	ask func(*net.Resolver, context.Context, string) ([]T, error), done func([]T, error),
) {
	work := func(running context.Context) ([]T, error) {
		if err := checkName(name); err != nil {
			return nil, err
		}
		q := newQuery(running, resolver)
		defer q.stop()
		defer context.AfterFunc(running, q.stop)()
		q.resolver.PreferGo = q.resolver.PreferGo || kind == noLane
		records, err := ask(&q.resolver, q.ctx, name)
		if running.Err() != nil { // what was found by then may be only a part
			return nil, interruption(ctx)
		}
		return records, err
	}
	startJob(ctx, l, kind, jobSite(where, work, done), work, done)
}

// checkName names the faults that package net would report as "no such host".
func checkName(name string) error {
	var fault string
	switch {
	case name == "":
		fault = "no name or address given"
	case strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' }):
		fault = "the name holds a blank or a control character"
	case strings.ContainsFunc(name, func(r rune) bool { return r > '~' }):
		fault = "the name is not ASCII; convert it to punycode"
	default:
		return nil
	}
	return &net.DNSError{Err: fault, Name: name}
}

// A query is a resolver that stops with its job. Package net alone would sit out its
// timeout on a silent server, keeping a goroutine and a socket for seconds.
type query struct {
	resolver net.Resolver
	// ctx lacks the job's deadline, which as a socket's would fire ahead of the job's
	// context and come back as a failure of the server.
	ctx    context.Context
	cancel context.CancelFunc
	dial   func(ctx context.Context, network, address string) (net.Conn, error)

	mu    sync.Mutex
	conns []net.Conn
}

func newQuery(job context.Context, like *net.Resolver) *query {
	like = cmp.Or(like, net.DefaultResolver)
	q := &query{dial: like.Dial}
	if q.dial == nil {
		q.dial = new(net.Dialer).DialContext
	}
	q.resolver = net.Resolver{PreferGo: like.PreferGo, StrictErrors: like.StrictErrors, Dial: q.connect}
	q.ctx, q.cancel = context.WithCancel(context.WithoutCancel(job))
	return q
}

func (q *query) connect(ctx context.Context, network, address string) (net.Conn, error) {
	if err := q.ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := q.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	q.conns = append(q.conns, conn)
	q.mu.Unlock()
	if q.ctx.Err() != nil { // stop came during the dial
		q.stop()
	}
	return conn, nil
}

// stop makes the resolver give up, and closes its sockets.
func (q *query) stop() {
	q.cancel()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, conn := range q.conns {
		_ = conn.Close() // the resolver has closed those that it is done with
	}
	q.conns = nil
}
