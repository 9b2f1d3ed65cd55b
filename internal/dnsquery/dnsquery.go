// Package dnsquery makes a query through package net that can be stopped at once.
package dnsquery

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
)

// A Query is a resolver that stops with its job. Package net alone would sit out its
// timeout on a silent server, keeping a goroutine and a socket for seconds.
type Query struct {
	resolver net.Resolver
	// ctx lacks the job's deadline, which as a socket's would fire ahead of the job's
	// context and come back as a failure of the server.
	ctx    context.Context
	cancel context.CancelFunc
	dial   func(ctx context.Context, network, address string) (net.Conn, error)

	mu    sync.Mutex
	conns []net.Conn
}

// New returns a query that resolves as like does, or if that is nil as the default resolver.
func New(job context.Context, like *net.Resolver) *Query {
	like = cmp.Or(like, net.DefaultResolver)
	q := &Query{dial: like.Dial}
	if q.dial == nil {
		q.dial = new(net.Dialer).DialContext
	}
	q.resolver = net.Resolver{PreferGo: like.PreferGo, StrictErrors: like.StrictErrors, Dial: q.connect}
	q.ctx, q.cancel = context.WithCancel(context.WithoutCancel(job))
	return q
}

// Resolver returns the resolver to ask, which is the query's own.
func (q *Query) Resolver() *net.Resolver { return &q.resolver }

// Context returns the context to ask with. It ends at Stop.
func (q *Query) Context() context.Context { return q.ctx }

// Stop makes the resolver give up, and closes its sockets.
func (q *Query) Stop() {
	q.cancel()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, conn := range q.conns {
		_ = conn.Close() // the resolver has closed those that it is done with
	}
	q.conns = nil
}

func (q *Query) connect(ctx context.Context, network, address string) (net.Conn, error) {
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
	if q.ctx.Err() != nil { // Stop came during the dial
		q.Stop()
	}
	return conn, nil
}

// ReverseName returns addr as a reverse query takes it: empty if it is invalid.
func ReverseName(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.WithZone("").String()
}

// HostAddrs is not LookupNetIP, which drops zones and gives IPv4 addresses as IPv6.
func HostAddrs(r *net.Resolver, ctx context.Context, host string) ([]netip.Addr, error) {
	found, err := r.LookupIPAddr(ctx, host)
	var addrs []netip.Addr
	for _, ip := range found {
		if addr, ok := netip.AddrFromSlice(ip.IP); ok {
			addrs = append(addrs, addr.Unmap().WithZone(ip.Zone))
		}
	}
	return addrs, err
}

// CheckName names the faults that package net would report as "no such host".
func CheckName(name string) error {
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
