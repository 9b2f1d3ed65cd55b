//go:build (linux || darwin) && !portable

package sys

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// take returns c's descriptor, and closes c.
func take(t *testing.T, c interface {
	syscall.Conn
	Close() error
},
) int {
	t.Helper()
	fd, err := Dup(c)
	must(t, errors.Join(err, c.Close()))
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func tcpPair(t *testing.T) (fd int, peer *net.TCPConn) {
	t.Helper()
	ln := listen(t)
	peer, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	must(t, err)
	t.Cleanup(func() { peer.Close() })
	conn, err := ln.AcceptTCP()
	must(t, err)
	return take(t, conn), peer
}

// wantNoWait makes fd blocking, as another process could, and repeats call until it says
// that it would have to wait.
func wantNoWait(t *testing.T, fd int, call func() (int, error)) {
	t.Helper()
	must(t, unix.SetNonblock(fd, false))
	result := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			_, err = call()
		}
		result <- err
	}()
	select {
	case err := <-result:
		if !errors.Is(err, unix.EAGAIN) {
			t.Errorf("got %v, want EAGAIN", err)
		}
	case <-time.After(10 * time.Second):
		t.Error("the call waits")
	}
}

func TestNoCallWaitsOnceTheDescriptorIsMadeBlocking(t *testing.T) {
	buf := make([]byte, 64<<10)
	pipe := func(t *testing.T) (int, int) {
		r, w, err := os.Pipe()
		must(t, err)
		return take(t, r), take(t, w)
	}
	fifo := func(t *testing.T) (int, int) {
		name := filepath.Join(t.TempDir(), "fifo")
		must(t, unix.Mkfifo(name, 0o600))
		f, err := os.OpenFile(name, os.O_RDWR, 0)
		must(t, err)
		fd := take(t, f)
		return fd, fd
	}
	socket := func(t *testing.T) (int, int) {
		fd, _ := tcpPair(t)
		return fd, fd
	}
	for name, open := range map[string]func(*testing.T) (r, w int){"pipe": pipe, "named pipe": fifo, "socket": socket} {
		t.Run(name, func(t *testing.T) {
			r, w := open(t)
			wantNoWait(t, r, func() (int, error) { return Read(r, name == "socket", buf) })
			wantNoWait(t, w, func() (int, error) { return Write(w, name == "socket", [][]byte{buf, buf}) })
		})
	}
	t.Run("accept", func(t *testing.T) {
		fd := take(t, listen(t))
		wantNoWait(t, fd, func() (int, error) {
			conn, _, err := Accept(fd, false)
			return conn, err
		})
	})
	t.Run("sendfile", func(t *testing.T) {
		name := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(name, buf, 0o600))
		f, err := os.Open(name)
		must(t, err)
		file := take(t, f)
		fd, _ := tcpPair(t)
		wantNoWait(t, fd, func() (int, error) { return SendFile(fd, file, 0, len(buf)) })
	})
	t.Run("datagram", func(t *testing.T) {
		conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		fd := take(t, conn)
		wantNoWait(t, fd, func() (int, error) { return new(Batcher).Receive(fd, []Incoming{{Data: buf}}) })
	})
}

func awaitReadable(t *testing.T, fd int) {
	t.Helper()
	n, err := Retry(func() (int, error) { return unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 10_000) })
	if n == 0 {
		t.Fatal("nothing arrived: ", err)
	}
}

func TestPeerIsNotLostWhileOutputFollowsBothEnds(t *testing.T) {
	fd, peer := tcpPair(t)
	must(t, peer.CloseWrite())
	awaitReadable(t, fd)
	wantNoWait(t, fd, func() (int, error) { return Write(fd, true, [][]byte{make([]byte, 64<<10)}) })
	must(t, unix.Shutdown(fd, unix.SHUT_WR))
	if _, err := getpeername(fd); (err != nil) != likeDarwin {
		t.Errorf("getpeername gave %v", err)
	}
	must(t, LostPeer(fd))
	must(t, errors.Join(peer.SetLinger(0), peer.Close()))
	for deadline := time.Now().Add(10 * time.Second); LostPeer(fd) == nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a reset went unnoticed")
		}
	}
}

func TestWriteAfterAResetNamesIt(t *testing.T) {
	fd, peer := tcpPair(t)
	must(t, errors.Join(peer.SetLinger(0), peer.Close()))
	awaitReadable(t, fd)
	for _, want := range []error{unix.ECONNRESET, unix.EPIPE} {
		if _, err := Write(fd, true, [][]byte{{1}}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
