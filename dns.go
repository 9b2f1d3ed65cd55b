package evloop

import (
	"context"
	"net"
	"net/netip"

	"github.com/evloop/evloop/internal/dnsquery"
)

// LookupHost finds host's addresses the way the system does, like getaddrinfo and
// Node's dns.lookup. A nil resolver means [net.DefaultResolver].
//
// The system's resolver may hold a thread, so look-ups run on the pool, in slots that
// they share with nothing else. A failure is a [*net.DNSError]. The end of ctx and
// [Loop.Close] cut short a look-up that has begun, provided that the resolver's Dial,
// if it has one, honours its context.
func (l *Loop) LookupHost(ctx context.Context, resolver *net.Resolver, host string, done func([]netip.Addr, error)) {
	startQuery(ctx, l, laneLookup, "LookupHost", resolver, host, dnsquery.HostAddrs, done)
}

// LookupAddr finds addr's names the way the system does, like getnameinfo. It runs as
// [Loop.LookupHost] does.
func (l *Loop) LookupAddr(ctx context.Context, resolver *net.Resolver, addr netip.Addr, done func([]string, error)) {
	startQuery(ctx, l, laneLookup, "LookupAddr", resolver, dnsquery.ReverseName(addr), (*net.Resolver).LookupAddr, done)
}

// ResolveHost is [Loop.LookupHost] with Go's own DNS client, which reads the hosts
// file and then asks the name servers. It holds no thread and so takes no slot; it
// counts as a [Go] call.
func (l *Loop) ResolveHost(ctx context.Context, resolver *net.Resolver, host string, done func([]netip.Addr, error)) {
	startQuery(ctx, l, noLane, "ResolveHost", resolver, host, dnsquery.HostAddrs, done)
}

// ResolveAddr finds addr's names. It runs as [Loop.ResolveHost] does.
func (l *Loop) ResolveAddr(ctx context.Context, resolver *net.Resolver, addr netip.Addr, done func([]string, error)) {
	startQuery(ctx, l, noLane, "ResolveAddr", resolver, dnsquery.ReverseName(addr), (*net.Resolver).LookupAddr, done)
}

// ResolveMX finds a domain's mail servers, the preferred first. It runs as
// [Loop.ResolveHost] does.
func (l *Loop) ResolveMX(ctx context.Context, resolver *net.Resolver, domain string, done func([]*net.MX, error)) {
	startQuery(ctx, l, noLane, "ResolveMX", resolver, domain, (*net.Resolver).LookupMX, done)
}

func startQuery[T any](ctx context.Context, l *Loop, kind laneKind, where string, resolver *net.Resolver, name string,
	ask func(*net.Resolver, context.Context, string) ([]T, error), done func([]T, error),
) {
	work := func(running context.Context) ([]T, error) {
		if err := dnsquery.CheckName(name); err != nil {
			return nil, err
		}
		if l.sim != nil {
			return simulatedQuery[T](l.sim.host, name)
		}
		q := dnsquery.New(running, resolver)
		defer q.Stop()
		defer context.AfterFunc(running, q.Stop)()
		if kind == noLane {
			q.Resolver().PreferGo = true
		}
		records, err := ask(q.Resolver(), q.Context(), name)
		if running.Err() != nil { // what was found by then may be only a part
			return nil, cancelCause(ctx)
		}
		return records, err
	}
	startJob(ctx, l, kind, jobSite(where, work, done), work, done)
}
