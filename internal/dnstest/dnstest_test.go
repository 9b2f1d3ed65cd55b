package dnstest

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
)

func FuzzReplyRepeatsTheQuestionAndAnswersOnlyTheZone(f *testing.F) {
	const (
		header = "id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"
		host   = "\x01k\x04test\x00"
		askA   = "\x00\x01\x00\x01"
		record = "\xc0\x0c" + askA + "\x00\x00\x00\x00\x00\x04\x7f\x00\x00\x01"
	)
	for _, name := range []string{host, "\x01K\x04TEST\x00", "\x06k.test\x00", "\x03\u212a\x04test\x00", "\x00", "\xc0\x0c"} {
		f.Add([]byte(header + name + askA))
	}
	zone := Zone{Hosts: map[string][]netip.Addr{"k.test.": {netip.MustParseAddr("127.0.0.1")}}}
	f.Fuzz(func(t *testing.T, query []byte) {
		// The lengths are equal, so only ASCII letters can fold.
		const typeAt = headerLen + len(host)
		asksForHost := len(query) >= typeAt+len(askA) && bytes.EqualFold(query[headerLen:typeAt], []byte(host)) &&
			string(query[typeAt:typeAt+2]) == askA[:2]
		reply := zone.reply(slices.Clip(query))
		if answered := len(reply) > headerLen && reply[7] == 1 && bytes.HasSuffix(reply, []byte(record)); answered != asksForHost {
			t.Fatalf("%q got %q", query, reply)
		}
		if reply == nil {
			return
		}
		_, _, end, _ := parseQuestion(query)
		if !bytes.Equal(reply[:2], query[:2]) || !bytes.HasPrefix(reply[headerLen:], query[headerLen:end]) {
			t.Errorf("%q got %q, with another id or question", query, reply)
		}
		if zone.reply(query[:end-1:end-1]) != nil {
			t.Errorf("%q was answered without its last byte", query[:end])
		}
	})
}
