package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// scriptedSocket gives its input in pieces, and keeps each write, which is one reply.
type scriptedSocket struct {
	net.Conn
	input   *strings.Reader
	piece   int
	replies [][]byte
}

func (s *scriptedSocket) Read(p []byte) (int, error) { return s.input.Read(p[:min(len(p), s.piece)]) }

func (s *scriptedSocket) Write(p []byte) (int, error) {
	s.replies = append(s.replies, slices.Clone(p))
	return len(p), nil
}

func (*scriptedSocket) SetReadDeadline(time.Time) error { return nil }

// statuses serves input, checks that the replies are well formed, and returns their statuses.
func statuses(t *testing.T, s *server, input string, piece int) (all []int) {
	socket := &scriptedSocket{input: strings.NewReader(input), piece: piece}
	c := &conn{server: s, socket: socket}
	c.in = bufio.NewReader(c)
	c.serve()
	for i, reply := range socket.replies {
		method := http.MethodGet
		if bytes.HasSuffix(reply, []byte("\r\n\r\n")) {
			method = http.MethodHead
		}
		in := bufio.NewReader(bytes.NewReader(reply))
		a, err := readAnswer(in, method)
		if extra, _ := io.ReadAll(in); err != nil || len(extra) > 0 {
			t.Fatalf("the reply %q is malformed: %v", reply, err)
		}
		if a.status > http.StatusOK && !a.last || a.last && i < len(socket.replies)-1 {
			t.Fatalf("the connection outlived the reply %q", reply)
		}
		all = append(all, a.status)
	}
	return all
}

func FuzzRepliesDependOnlyOnTheRequests(f *testing.F) {
	const post = "POST / HTTP/1.1\r\nHost: a\r\n"
	const chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
	for _, seed := range []string{
		get, "\r\nHEAD / HTTP/1.1\nhost: a\n\n", "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", "hello\r\n\r\n",
		post + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\nhi", post + "Content-Length : 5\r\n\r\n",
		post + "X: a\r\n b\r\n\r\n", chunked + "2;x\r\nhi\r\n0\r\nA: b\r\n\r\n", "CONNECT a:1 HTTP/1.1\r\n\r\n",
	} {
		f.Add(seed+get, uint8(0))
	}
	loop, err := evloop.New(nil)
	if err != nil {
		f.Fatal(err)
	}
	defer loop.Close()
	s := newServer(loop, "1", config{})
	f.Fuzz(func(t *testing.T, input string, piece uint8) {
		input = input[:min(len(input), maxBody/2)]
		whole, pieces := statuses(t, s, input, len(input)+1), statuses(t, s, input, int(piece)+1)
		if !slices.Equal(whole, pieces) {
			t.Errorf("whole: %v, in pieces: %v", whole, pieces)
		}
		// However much a body looks like a request, it is not answered.
		body := input + "."
		carriers := fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s%s%x\r\n%s\r\n0\r\n\r\n", post, len(body), body, chunked, len(body), body)
		if got := statuses(t, s, carriers+get, int(piece)+1); !slices.Equal(got, []int{200, 200, 200}) {
			t.Errorf("as the body of two requests in three: %v", got)
		}
	})
}
