package evloop_test

import (
	"bufio"
	"io"
	"net"
	"testing"

	"github.com/evloop/evloop"
)

func TestGroupServesTasksOnOnePortInTurn(t *testing.T) {
	checkLeaks(t)
	g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 3})
	must(t, err)
	var addr net.Addr
	must(t, g.Start(func(l *evloop.Loop, id int) error {
		ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
			l.Async(t.Context(), func(*evloop.Task) error {
				conn := s.Conn()
				defer conn.Close()
				line, err := bufio.NewReader(conn).ReadString('\n')
				if err == nil {
					_, err = conn.Write(append([]byte{'0' + byte(id)}, line...))
				}
				return err
			}, nil)
		})
		if err == nil {
			addr = ln.Addr()
		}
		return err
	}))

	var replies trace
	for range 4 {
		conn, err := net.Dial("tcp", addr.String())
		must(t, err)
		_, err = conn.Write([]byte("hi\n"))
		must(t, err)
		reply, err := io.ReadAll(conn)
		must(t, err)
		must(t, conn.Close())
		replies.add(string(reply))
	}
	g.Shutdown(patience)
	must(t, g.Wait())
	replies.want(t, "0hi\n", "1hi\n", "2hi\n", "0hi\n")
}
