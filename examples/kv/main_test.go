package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/examples/internal/exampletest"
)

func TestMain(m *testing.M) {
	exampletest.Main(main)
	goleak.VerifyTestMain(m)
}

var must = exampletest.Must

// call sends request and expects exactly the given lines.
func call(t *testing.T, conn net.Conn, request string, lines ...string) {
	t.Helper()
	_, err := io.WriteString(conn, request)
	must(t, err)
	want := strings.Join(lines, crlf) + crlf
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); string(got) != want {
		t.Fatalf("%.60q gave %.200q (%v), want %.200q", request, got[:n], err, want)
	}
}

func TestCommands(t *testing.T) {
	conn := exampletest.Dial(t, exampletest.Start(t))
	const notInteger = "-ERR value is not an integer or out of range"
	for _, c := range [][]string{
		{"PING\r\n", "+PONG"},
		{"\npInG hi\n", "$2", "hi"},
		{"get k\n", "$-1"},
		{array("SET", "k", "a\r\nb") + array("GET", "k"), "+OK", "$4", "a", "b"},
		{"set k ''\nget k\n", "+OK", "$0", ""},
		{"incr k\n", notInteger},
		{"incr n\nincr n\nget n\n", ":1", ":2", "$1", "2"},
		{"set n -1\nincr n\n", "+OK", ":0"},
		{"set n 01\nincr n\n", "+OK", notInteger},
		{"set n 9223372036854775807\nincr n\n", "+OK", notInteger},
		{"del k n n other\nget k\n", ":2", "$-1"},
		{"set k v Ex 100\nget k\n", "+OK", "$1", "v"},
		{"set k w px 0\nget k\n", `-ERR invalid expire time "0"`, "$1", "v"},
		{"set k w ex 99999999999\n", `-ERR invalid expire time "99999999999"`},
		{"set k w ex\n", "-ERR syntax error: the options are EX seconds or PX milliseconds"},
		{"get\n", `-ERR wrong number of arguments for "get"`},
		{array("x\r\n+OK"), `-ERR unknown command "x\r\n+OK"`},
		{array("set", "k", "v", "px", "\r\n:1"), `-ERR invalid expire time "\r\n:1"`},
		{"quit\nping\n", "+OK"},
	} {
		call(t, conn, c[0], c[1:]...)
	}
	wantEnd(t, conn)
}

func wantEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	if rest, err := io.ReadAll(conn); len(rest) > 0 || err != nil {
		t.Errorf("got %q and %v, want a clean end", rest, err)
	}
}

func TestProtocolErrorClosesThatClientOnly(t *testing.T) {
	addr := exampletest.Start(t)
	good, bad := exampletest.Dial(t, addr), exampletest.Dial(t, addr)
	call(t, bad, "ping\n*1\r\n\r\nping\n", "+PONG", `-ERR Protocol error: expected '$', got "\r"`)
	wantEnd(t, bad)
	call(t, good, "ping\n", "+PONG")
}

func TestLargeRequests(t *testing.T) {
	conn := exampletest.Dial(t, exampletest.Start(t))
	value := strings.Repeat("0123456789", 800_000)
	call(t, conn, array("set", "k", value)+"get k\n", "+OK", "$8000000", value)
	call(t, conn, array(append([]string{"del"}, slices.Repeat([]string{"k"}, 200_000)...)...), ":1")
}

func TestPublishReachesSubscribers(t *testing.T) {
	addr := exampletest.Start(t)
	publisher, a, b := exampletest.Dial(t, addr), exampletest.Dial(t, addr), exampletest.Dial(t, addr)
	subscribed := []string{"*3", "$9", "subscribe", "$4", "news", ":1"}
	call(t, a, "subscribe news\n", subscribed...)
	call(t, b, "subscribe news news\n", slices.Repeat(subscribed, 2)...)
	call(t, publisher, "publish news hi\npublish other hi\n", ":2", ":0")
	for _, conn := range []net.Conn{a, b} {
		call(t, conn, "", "*3", "$7", "message", "$4", "news", "$2", "hi")
	}
	call(t, a, "get k\nping\n", `-ERR "get" is not allowed while subscribed`, "*2", "$4", "pong", "$0", "")
	call(t, a, "unsubscribe\nget k\n", "*3", "$11", "unsubscribe", "$4", "news", ":0", "$-1")

	must(t, b.Close())
	for replies, reply := bufio.NewReader(publisher), ""; reply != ":0\r\n"; {
		_, err := io.WriteString(publisher, "publish news anyone?\n")
		must(t, err)
		reply, err = replies.ReadString('\n')
		must(t, err)
	}
}

// directClient returns a client in this process, whose replies go unread into a pipe.
func directClient(t *testing.T, opts *evloop.Options) *client {
	loop, err := evloop.New(opts)
	must(t, err)
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(loop.Close(), r.Close())) })
	stream, err := loop.AdoptFile(w)
	must(t, err)
	return &client{server: newServer(loop), stream: stream}
}

func TestKeysExpireOnTime(t *testing.T) {
	c := directClient(t, &evloop.Options{VirtualTime: true})
	for _, request := range []string{
		"set ms v px 1500", "set s v ex 2",
		"set counter 1 ex 1", "incr counter",
		"set later v ex 1", "set later v ex 3",
		"set kept v ex 1", "set kept v",
		"set again v ex 1", "del again", "set again v",
	} {
		c.serve([]byte(request + "\n"))
	}
	var counts []int
	for _, ms := range []int{999, 1001, 1499, 1501, 1999, 2001, 3001} {
		c.loop.AfterFunc(time.Duration(ms)*time.Millisecond, func() { counts = append(counts, len(c.keys)) })
	}
	must(t, c.loop.Run(t.Context()))
	if want := []int{6, 5, 5, 4, 4, 3, 2}; !slices.Equal(counts, want) {
		t.Errorf("the numbers of keys were %v, want %v", counts, want)
	}
}

func TestKeyIsGoneEvenIfItsTimerIsLate(t *testing.T) {
	c := directClient(t, nil)
	c.serve([]byte("set k v px 1\n"))
	time.Sleep(50 * time.Millisecond) // while the loop is not running, and more than a tick of any clock
	if c.find([]byte("k")) != nil || c.loop.Stats().Handles["timer"] > 0 {
		t.Error("the key or its timer is still there")
	}
}

func TestGetAndOverwriteDoNotAllocate(t *testing.T) {
	c := directClient(t, nil)
	for _, request := range []string{array("SET", "key", "value"), array("GET", "key"), "get missing\n", "incr n\n"} {
		input := []byte(request)
		if n := testing.AllocsPerRun(100, func() { c.serve(input) }); n > 0 {
			t.Errorf("%q makes %v allocations", request, n)
		}
	}
}

func redisTool(t *testing.T, name, addr string, args ...string) *exec.Cmd {
	host, port, err := net.SplitHostPort(addr)
	must(t, err)
	return exampletest.Tool(t, name, append([]string{"-h", host, "-p", port}, args...)...)
}

func TestServesRedisCLI(t *testing.T) {
	addr := exampletest.Start(t)
	cmd := redisTool(t, "redis-cli", addr)
	cmd.Stdin = strings.NewReader("ping\nset k 41 ex 100\nincr k\nget k\ndel k\n")
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "PONG\nOK\n42\n42\n1\n" {
		t.Errorf("got %q and %v", out, err)
	}
	cmd = redisTool(t, "redis-cli", addr, "--pipe")
	cmd.Stdin = strings.NewReader(strings.Repeat(array("incr", "n"), 1000))
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "errors: 0, replies: 1000") {
		t.Errorf("with --pipe got %q and %v", out, err)
	}
}

func TestServesRedisBenchmark(t *testing.T) {
	addr := exampletest.Start(t)
	for _, depth := range []string{"1", "16"} {
		cmd := redisTool(t, "redis-benchmark", addr, "-t", "ping,set,get,incr", "-n", "1600", "-c", "1", "-P", depth, "--csv")
		out, err := cmd.CombinedOutput()
		if err != nil || strings.Count(string(out), "\n") != 6 {
			t.Errorf("got %v, want a heading, five results and no warning:\n%s", err, out)
		}
	}
	call(t, exampletest.Dial(t, addr), "get counter:__rand_int__\n", "$4", "3200")
}
