package main

import (
	"errors"
	"io"
	"math/big"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/examples/internal/exampletest"
)

func FuzzIntegersHaveOneSpelling(f *testing.F) {
	for _, seed := range []string{"", "0", "-0", "+1", "01", "9223372036854775808", "-9223372036854775808", "-92233720368547758080"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, valid := new(big.Int).SetString(text, 10)
		valid = valid && want.IsInt64() && want.String() == text
		if got, ok := parseInt([]byte(text)); ok != valid || ok && got != want.Int64() {
			t.Errorf("%q gave %d, %v", text, got, ok)
		}
	})
}

// exchange returns all that a new server sends in answer to requests, which must fit a socket's buffer.
func exchange(t *testing.T, requests string) string {
	loop, err := evloop.New(&evloop.Options{VirtualTime: true})
	must(t, err)
	defer loop.Close()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer ln.Close()
	peer := exampletest.Dial(t, ln.Addr().String())
	defer peer.Close()
	conn, err := ln.Accept()
	must(t, err)
	stream, err := loop.Adopt(conn, nil)
	must(t, err)
	newServer(loop).accept(stream)
	_, err = io.WriteString(peer, requests)
	must(t, errors.Join(err, peer.CloseWrite()))
	must(t, loop.Run(t.Context()))
	replies, err := io.ReadAll(peer)
	must(t, err)
	return string(replies)
}

// skipReply returns what follows the first reply.
func skipReply(t *testing.T, replies string) string {
	line, rest, ok := strings.Cut(replies, crlf)
	if !ok || line == "" || strings.ContainsAny(line, crlf) || !strings.Contains("+-:$*", line[:1]) {
		t.Fatalf("%q is not a reply", replies)
	}
	n, _ := strconv.Atoi(line[1:]) // a wrong length leaves the rest malformed
	if line[0] == '$' && n >= 0 {
		return rest[n+len(crlf):]
	}
	for ; line[0] == '*' && n > 0; n-- {
		rest = skipReply(t, rest)
	}
	return rest
}

func FuzzNoArgumentForgesOrLosesAReply(f *testing.F) {
	for _, seed := range []string{
		"SET k v EX 10", "set k v px 9223372036854775807", "set k v ex 1\r\n+OK", "incr k", "get k", "del k k", "echo \r\n",
		"ping", "subscribe a \r\n", "unsubscribe", "publish a b", "config get save", "config \n x", "no\r\n:1", "quit",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, command string) {
		words := strings.Split(command[:min(len(command), 100)], " ")
		want := 2 // with the reply to the last quit
		switch name := strings.ToLower(words[0]); {
		case len(name) != len(words[0]): // not ASCII, so not a command
		case name == "subscribe" || name == "unsubscribe":
			want = max(len(words), 2)
		case name == "quit" && len(words) == 1:
			want = 1
		}
		replies, got := exchange(t, array(words...)+array("quit")), 0
		for rest := replies; rest != ""; got++ {
			rest = skipReply(t, rest)
		}
		if got != want || !strings.HasSuffix(replies, "+OK"+crlf) {
			t.Errorf("%q got %q, want %d replies", words, replies, want)
		}
	})
}
