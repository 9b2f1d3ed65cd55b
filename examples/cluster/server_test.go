//go:build unix

package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestRequestsGetTheRightStatusAndKeepOrCloseTheConnection(t *testing.T) {
	const post = "POST / HTTP/1.1\r\nHost: a\r\n"
	headerOf := func(size int) string {
		return post + "X: " + strings.Repeat("x", size-len(post+"X: \r\n\r\n")) + "\r\n\r\n"
	}
	bodyOf := func(size int) string {
		return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", post, size, strings.Repeat("x", size))
	}
	chunkOf := func(size int) string {
		return fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n", post, size, strings.Repeat("x", size))
	}
	c := start(t, "-workers=1")
	for _, test := range []struct {
		name, request string
		status        int
		last          bool
	}{
		{"plain", get, 200, false},
		{"HEAD", "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", 200, false},
		{"bare LF", "GET / HTTP/1.1\nhost: a\n\n", 200, false},
		{"close", post + "Connection: Close\r\n\r\n", 200, true},
		{"1.0", "GET / HTTP/1.0\r\n\r\n", 200, true},
		{"1.0 keep-alive", "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", 200, false},
		{"largest header", headerOf(maxHeader), 200, false},
		{"header too large", headerOf(2 * maxHeader), 431, true},
		{"largest body", bodyOf(maxBody), 200, false},
		{"body too large", bodyOf(maxBody + 1), 413, true},
		{"chunks", chunkOf(5), 200, false},
		{"chunks too large", chunkOf(maxBody + 1), 413, true},
		{"bad chunk", post + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, true},
		{"not HTTP", "hello\r\n\r\n", 400, true},
		{"no host", "GET / HTTP/1.1\r\n\r\n", 400, true},
		{"space in a name", post + "Content-Length : 5\r\n\r\n", 400, true},
		{"unknown expectation", post + "Expect: magic\r\n\r\n", 417, true},
		{"no 100 for too much", post + "Expect: 100-continue\r\nContent-Length: 9999999\r\n\r\n", 413, true},
		{"CONNECT", "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n", 501, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			client := c.dial(t).send(get + test.request + get) // pipelined
			client.answer()
			a, err := readAnswer(client.in, strings.Fields(test.request)[0])
			if err != nil || a.status != test.status || a.last != test.last {
				t.Fatalf("got %+v and %v", a, err)
			}
			if test.last {
				client.expectEnd()
			} else if a := client.answer(); a.status != http.StatusOK {
				t.Errorf("the next request got %+v", a)
			}
		})
	}

	t.Run("100-continue", func(t *testing.T) {
		client := c.dial(t).send(post + "Expect: 100-Continue\r\nContent-Length: 2\r\n\r\n")
		if first, second := client.answer(), client.send("hi").answer(); first.status != 100 || second.status != 200 {
			t.Errorf("got %+v and %+v", first, second)
		}
	})
}

func TestSlowRequestsTimeOut(t *testing.T) {
	t.Parallel()
	c := start(t, "-workers=1", "-timeout=300ms")
	silent, header := c.dial(t), c.dial(t).send("GET / HTTP/1.1\r\nHost: a\r\n")
	body := c.dial(t).send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nh")
	if a := body.answer(); a.status != http.StatusRequestTimeout {
		t.Errorf("got %+v", a)
	}
	for _, client := range []*client{silent, header, body} {
		client.expectEnd()
	}
}
