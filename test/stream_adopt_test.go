package test_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

func connectedConns(t *testing.T) (accepted, dialled peerConn) {
	socket := plainListener(t)
	defer socket.Close()
	dialled = dialPeer(t, socket.Addr())
	return acceptPeer(t, socket), dialled
}

func TestAdoptTakesAHijackedConnectionWithItsBufferedBytes(t *testing.T) {
	l := newLoop(t, nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		early, _ := rw.Peek(len("early "))
		err = l.Post(func() {
			s, err := l.Adopt(conn, early)
			must(t, err)
			clear(early) // it was copied
			echoStream(s)
		})
		if err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	peer := dialPeer(t, server.Listener.Addr())
	put(t, peer, "GET / HTTP/1.1\r\nHost: test\r\n\r\nearly ")
	beside(t, l, receives(peer, "early "))
	beside(t, l, sendsAndEnds(peer, []byte("late")), receivesAll(peer, "late"))
}

func TestAdoptLeavesWhatItCannotTake(t *testing.T) {
	testos.SkipIf(t, testos.Wine(), "Wine cannot turn a socket into a file")
	l := newLoop(t, nil)
	packets, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	_, err = l.Adopt(packets, nil)
	wantErr(t, err, net.UnknownNetworkError("udp"))
	packetFile, err := packets.File()
	must(t, err)
	must(t, packets.Close())

	regular, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	null, err := os.Open(os.DevNull)
	must(t, err)
	for _, f := range []*os.File{packetFile, regular, null} {
		if _, err := l.AdoptFile(f); err == nil {
			t.Errorf("adopted %s", f.Name())
		}
		must(t, f.Close())
	}
	_, err = l.AdoptFile(regular)
	wantErr(t, err, os.ErrClosed)

	must(t, l.Close())
	memory, _ := net.Pipe()
	_, err = l.Adopt(memory, nil)
	wantErr(t, err, evloop.ErrClosed)
	_, err = l.AdoptFile(regular)
	wantErr(t, err, evloop.ErrClosed)
}

func TestAdoptFileTakesBothEndsOfAPipe(t *testing.T) {
	l := newLoop(t, nil)
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	reader, err := l.AdoptFile(r)
	must(t, err)
	writer, err := l.AdoptFile(w)
	must(t, err)
	wantErr(t, w.Close(), os.ErrClosed)
	_, err = reader.Write([]byte("x"))
	wantErr(t, err, evloop.ErrClosed)

	got, readerClosed, writerClosed := collectInput(reader), reportClose(reader), reportClose(writer)
	put(t, writer, noise()[:1<<20])
	must(t, writer.CloseWrite())
	must(t, readerClosed.wait(t, l))
	must(t, writerClosed.wait(t, l))
	must(t, receivesAll(got, noise()[:1<<20])())
	if reader.LocalAddr() != nil || reader.RemoteAddr() != nil {
		t.Error("a pipe has addresses")
	}
}

func TestWritingToAPipeWithNoReaderFails(t *testing.T) {
	l := newLoop(t, nil)
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	s, err := l.AdoptFile(w)
	must(t, err)
	put(t, s, noise()[:1<<20])
	must(t, s.Close())
	must(t, r.Close())
	wantErr(t, reportClose(s).wait(t, l), syscall.EPIPE)
}

func TestAdoptFileTakesASocket(t *testing.T) {
	testos.SkipIf(t, testos.Wine(), "Wine cannot turn a socket into a file")
	l := newLoop(t, nil)
	near, far := connectedConns(t)
	f, err := tcpUnder(near).File()
	must(t, err)
	must(t, near.Close())
	s, err := l.AdoptFile(f)
	must(t, err)
	echoStream(s)
	beside(t, l, sendsAndEnds(far, []byte("hi")), receivesAll(far, "hi"))
	if s.RemoteAddr().String() != far.LocalAddr().String() {
		t.Errorf("the peer is %v", s.RemoteAddr())
	}
}
