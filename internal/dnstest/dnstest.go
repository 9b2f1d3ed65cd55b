// Package dnstest is a small DNS server on loopback, for tests and examples. It
// answers A, AAAA, MX and PTR queries over UDP from a fixed zone.
package dnstest

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

// Zone is what a server knows. Names are in lower case and end in a dot. Any other
// name does not exist.
type Zone struct {
	// Hosts answers address queries, and reverse queries for those addresses.
	Hosts map[string][]netip.Addr
	// MX answers mail exchange queries.
	MX map[string][]net.MX
	// Hang, if set, sees the name in each query, on the server's goroutine. If it
	// returns true the query gets no answer.
	Hang func(name string) bool
}

// Server serves a zone until it is closed.
type Server struct {
	zone  Zone
	conn  *net.UDPConn
	ended chan struct{}
}

// Start serves zone on a free loopback port.
func Start(zone Zone) (*Server, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	s := &Server{zone: zone, conn: conn, ended: make(chan struct{})}
	go s.serve()
	return s, nil
}

// Resolver returns a resolver that sends every query to s, whichever servers the
// machine is configured with.
func (s *Server) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp4", s.conn.LocalAddr().String())
	}}
}

// Close stops the server and waits for it.
func (s *Server) Close() error {
	err := s.conn.Close()
	<-s.ended
	return err
}

func (s *Server) serve() {
	defer close(s.ended)
	buf := make([]byte, 1500)
	for {
		n, client, err := s.conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		if reply := s.zone.reply(buf[:n]); reply != nil {
			_, _ = s.conn.WriteToUDPAddrPort(reply, client) // a lost reply is asked for again
		}
	}
}

// The wire format is that of RFC 1035, section 4.
const (
	headerLen = 12
	maxLabel  = 63

	typeA    = 1
	typePTR  = 12
	typeMX   = 15
	typeAAAA = 28
	classIN  = 1

	flagsAnswer    = 0x8580 // a response, authoritative, with recursion desired and available
	codeNoSuchName = 3
	nameOfQuestion = 0xc000 | headerLen // a compression pointer
)

// reply returns the answer to a query, or nil for none.
func (z *Zone) reply(query []byte) []byte {
	name, kind, end, ok := parseQuestion(query)
	if !ok || z.Hang != nil && z.Hang(name) {
		return nil
	}
	records, exists := z.records(name, kind)
	flags := uint16(flagsAnswer)
	if !exists {
		flags |= codeNoSuchName
	}
	msg := appendWords(slices.Clone(query[:2]), flags, 1, uint16(len(records)), 0, 0)
	msg = append(msg, query[headerLen:end]...)
	for _, data := range records {
		msg = appendWords(msg, nameOfQuestion, kind, classIN, 0, 0, uint16(len(data))) // the zeros are the lifetime
		msg = append(msg, data...)
	}
	return msg
}

// parseQuestion returns a query's first question and the offset at which it ends.
func parseQuestion(query []byte) (name string, kind uint16, end int, ok bool) {
	at := headerLen
	for at < len(query) && query[at] != 0 {
		next := at + 1 + int(query[at])
		if query[at] > maxLabel || next > len(query) || slices.ContainsFunc(query[at+1:next], ambiguous) {
			return "", 0, 0, false
		}
		name += strings.ToLower(string(query[at+1:next])) + "."
		at = next
	}
	if end = at + 5; end > len(query) { // the empty label, the type and the class
		return "", 0, 0, false
	}
	return name, binary.BigEndian.Uint16(query[at+1:]), end, true
}

// ambiguous reports whether a byte of a label could make one name read as another.
func ambiguous(b byte) bool { return b == '.' || b > unicode.MaxASCII }

// records returns the data of name's records of a kind, and whether it has any at all.
func (z *Zone) records(name string, kind uint16) (records [][]byte, exists bool) {
	add := func(recordKind uint16, data []byte) {
		if exists = true; recordKind == kind {
			records = append(records, data)
		}
	}
	for _, addr := range z.Hosts[name] {
		if addr.Is4() {
			add(typeA, addr.AsSlice())
		} else {
			add(typeAAAA, addr.AsSlice())
		}
	}
	for _, mx := range z.MX[name] {
		add(typeMX, appendName(appendWords(nil, mx.Pref), mx.Host))
	}
	for host, addrs := range z.Hosts {
		if slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return reverseName(addr) == name }) {
			add(typePTR, appendName(nil, host))
		}
	}
	return records, exists
}

func reverseName(addr netip.Addr) string {
	var name strings.Builder
	for _, b := range slices.Backward(addr.AsSlice()) {
		if addr.Is4() {
			fmt.Fprintf(&name, "%d.", b)
		} else {
			fmt.Fprintf(&name, "%x.%x.", b&0xf, b>>4)
		}
	}
	if addr.Is4() {
		return name.String() + "in-addr.arpa."
	}
	return name.String() + "ip6.arpa."
}

func appendWords(b []byte, words ...uint16) []byte {
	for _, w := range words {
		b = binary.BigEndian.AppendUint16(b, w)
	}
	return b
}

func appendName(b []byte, name string) []byte {
	for label := range strings.SplitSeq(strings.TrimSuffix(name, "."), ".") {
		b = append(append(b, byte(len(label))), label...)
	}
	return append(b, 0)
}
