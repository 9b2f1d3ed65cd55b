//go:build !portable

package sys

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func newRelay(t *testing.T) *Relay {
	t.Helper()
	r, err := NewRelay(64 << 10)
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func TestRelayDoesNotWaitForABlockingSocket(t *testing.T) {
	r, buf := newRelay(t), make([]byte, 64<<10)
	fd, _ := tcpPair(t)
	wantNoWait(t, fd, func() (int, error) { return r.Fill(fd, len(buf)) })
	wantNoWait(t, fd, func() (int, error) {
		_, _ = unix.Write(r.w, buf) // the relay may be full already
		return r.Drain(fd, len(buf))
	})
}

func TestRefusedSpliceLeavesItsBytesInTheRelay(t *testing.T) {
	r, buf := newRelay(t), make([]byte, 16)
	fd, peer := tcpPair(t)
	_, err := peer.Write([]byte("kept"))
	must(t, err)
	awaitReadable(t, fd)
	n, err := r.Fill(fd, len(buf))
	must(t, err)
	log, err := os.OpenFile(filepath.Join(t.TempDir(), "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	if moved, err := r.Drain(take(t, log), n); moved != 0 || !Refused(err) {
		t.Fatalf("splicing to a file that appends gave %d, %v", moved, err)
	}
	if n, err := r.Read(buf); string(buf[:n]) != "kept" {
		t.Errorf("the relay gave back %q, %v", buf[:n], err)
	}
}
