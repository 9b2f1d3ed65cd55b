package test_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/evloop/evloop"
)

func TestProxyDeliversEveryByteBothWays(t *testing.T) {
	l := newLoop(t, nil)
	echo, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		s.OnData(func(p []byte) int {
			n, _ := s.Write(p)
			return n
		})
	})
	must(t, err)
	sent := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(sent)
	closed := make(chan error, 2)
	proxy, err := l.Listen("tcp", "127.0.0.1:0", func(client *evloop.Stream) {
		l.Dial(t.Context(), "tcp", echo.Addr().String(), func(server *evloop.Stream, err error) {
			if err != nil {
				t.Error(err)
				return
			}
			for from, to := range map[*evloop.Stream]*evloop.Stream{client: server, server: client} {
				from.OnClose(func(err error) { closed <- err })
				from.PipeTo(t.Context(), to, func(n int64, err error) {
					if n != int64(len(sent)) || err != nil {
						t.Errorf("piped %d bytes, %v", n, err)
					}
				})
			}
		})
	})
	must(t, err)
	runInBackground(t, l)

	conn, err := net.Dial("tcp", proxy.Addr().String())
	must(t, err)
	defer conn.Close()
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	must(t, err)
	if !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes that are not the %d sent", len(got), len(sent))
	}
	must(t, await(t, closed))
	must(t, await(t, closed))
}
