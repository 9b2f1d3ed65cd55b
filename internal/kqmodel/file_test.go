//go:build linux

package kqmodel

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

var streamPairs = map[string]func(*rig) (int, int){"tcp": (*rig).tcpPair, "unix": (*rig).unixPair}

// settle waits until Linux itself reports events on fd.
func (r *rig) settle(fd int, events int16) {
	for fds := []unix.PollFd{{Fd: int32(fd), Events: events}}; fds[0].Revents&events == 0; {
		_, _ = unix.Poll(fds, -1)
	}
}

func (r *rig) expectSocketError(fd int, want unix.Errno) {
	r.Helper()
	got, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	r.ok(err)
	if unix.Errno(got) != want {
		r.Errorf("SO_ERROR is %v, want %v", unix.Errno(got), want)
	}
}

func TestHalfCloseEndsOneDirection(t *testing.T) {
	for name, pair := range streamPairs {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, b := pair(r)
			r.write(b, "abc")
			r.ok(unix.Shutdown(b, unix.SHUT_WR))
			r.settle(a, unix.POLLRDHUP)
			r.change(reading(a, EV_ADD), writing(a, EV_ADD), reading(b, EV_ADD), writing(b, EV_ADD))
			if ev := r.expect(reading(a, EV_EOF), writing(a, 0), writing(b, EV_EOF)); ev.Data != 3 || ev.Fflags != 0 {
				t.Errorf("got %+v, want 3 unread bytes and no error", ev)
			}
		})
	}
}

func TestWriteWaitsForSpace(t *testing.T) {
	for name, pair := range streamPairs {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, b := pair(r)
			r.ok(unix.SetsockoptInt(a, unix.SOL_SOCKET, unix.SO_SNDBUF, 4096))
			r.change(writing(a, EV_ADD))
			for chunk := make([]byte, 1<<16); len(r.take(1, noWait)) > 0; {
				_, err := unix.Write(a, chunk)
				r.ok(err)
			}
			r.change(reading(b, EV_ADD))
			for r.take(1, patient)[0].Filter != EVFILT_WRITE {
				r.drain(b)
			}
		})
	}
}

func TestListenerReportsItsBacklog(t *testing.T) {
	r := newRig(t)
	ln, addr := r.bound(unix.SOCK_STREAM)
	r.ok(unix.Listen(ln, 4))
	r.change(reading(ln, EV_ADD|EV_CLEAR))
	r.expectNothing()
	for want := int64(1); want <= 2; want++ {
		r.dial(unix.SOCK_STREAM, addr)
		if ev := r.expect(reading(ln, 0)); ev.Data != want {
			t.Errorf("backlog is %d, want %d", ev.Data, want)
		}
	}
}

func TestResetEndsBothDirectionsAndKeepsItsError(t *testing.T) {
	r := newRig(t)
	a, b := r.tcpPair()
	r.ok(unix.SetsockoptLinger(b, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	r.close(b)
	r.settle(a, unix.POLLHUP)
	r.change(reading(a, EV_ADD), writing(a, EV_ADD))
	if ev := r.expect(reading(a, EV_EOF), writing(a, EV_EOF)); ev.Fflags != standInError {
		t.Errorf("Fflags is %d, want the stand-in", ev.Fflags)
	}
	r.expectSocketError(a, unix.ECONNRESET)
}

func TestFailedConnectEndsWriting(t *testing.T) {
	r := newRig(t)
	_, deaf := r.bound(unix.SOCK_STREAM)
	fd := r.dial(unix.SOCK_STREAM, deaf)
	r.settle(fd, unix.POLLHUP)
	r.change(writing(fd, EV_ADD))
	r.expect(writing(fd, EV_EOF))
	r.expectSocketError(fd, unix.ECONNREFUSED)
}

func TestDatagramErrorIsNoEnd(t *testing.T) {
	r := newRig(t)
	// Connected to itself, this socket holds its port but refuses all others.
	deaf, addr := r.bound(unix.SOCK_DGRAM)
	r.ok(unix.Connect(deaf, addr))
	fd := r.dial(unix.SOCK_DGRAM, addr)
	r.change(reading(fd, EV_ADD))
	r.write(fd, "x")
	r.expect(reading(fd, 0))
	r.change(writing(fd, EV_ADD))
	r.expect(reading(fd, 0), writing(fd, 0))
	r.expectSocketError(fd, unix.ECONNREFUSED)
}

func TestNeverConnectedSocketIsSilent(t *testing.T) {
	r := newRig(t)
	for _, domain := range []int{unix.AF_INET, unix.AF_UNIX} {
		fd := r.own(unix.Socket(domain, unix.SOCK_STREAM, 0))
		r.change(reading(fd, EV_ADD), writing(fd, EV_ADD))
	}
	r.expectNothing()
}

func TestPipeReportsItsOtherEndClosing(t *testing.T) {
	r := newRig(t)
	rd, lostWriter := r.pipe()
	lostReader, wr := r.pipe()
	r.change(reading(rd, EV_ADD), writing(wr, EV_ADD|EV_CLEAR))
	r.expect(writing(wr, 0))
	r.close(lostWriter)
	r.close(lostReader)
	r.expect(reading(rd, EV_EOF), writing(wr, EV_EOF))
}

func TestHangUpWithNoEnabledFilterLetsTheQueueSleep(t *testing.T) {
	r := newRig(t)
	a, b := r.unixPair()
	r.change(reading(a, EV_ADD|EV_DISABLE), writing(a, EV_ADD), writing(a, EV_DELETE))
	r.close(b)
	r.expectNothing()
	q := r.queue()
	sets := []unix.PollFd{{Fd: int32(q.reads), Events: unix.POLLIN}, {Fd: int32(q.writes), Events: unix.POLLIN}}
	if n, _ := unix.Poll(sets, 0); n > 0 {
		t.Errorf("a wait would spin: %+v", sets)
	}
}

func TestNamedFIFOMissesItsWriterLeaving(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(t.TempDir(), "fifo")
	r.ok(unix.Mkfifo(path, 0o600))
	rd := r.own(unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK, 0))
	wr := r.own(unix.Open(path, unix.O_WRONLY, 0))
	r.change(reading(rd, EV_ADD))
	r.write(wr, "x")
	r.close(wr)
	r.expect(reading(rd, 0))
	r.drain(rd)
	r.expectNothing()
}

func TestRegularFileIsReadableBeforeItsEnd(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(t.TempDir(), "file")
	r.ok(os.WriteFile(path, []byte("abc"), 0o600))
	fd := r.own(unix.Open(path, unix.O_RDWR, 0))
	r.change(reading(fd, EV_ADD), writing(fd, EV_ADD))
	if ev := r.expect(reading(fd, 0), writing(fd, 0)); ev.Data != 3 {
		t.Errorf("%d bytes to read, want 3", ev.Data)
	}
	r.drain(fd)
	r.expect(writing(fd, 0))
	_, wr := r.pipe()
	r.ok(unix.Dup3(wr, fd, 0)) // closes the file
	r.expectNothing()
}
