//go:build (linux || darwin) && !portable

package transport

import (
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

func TestRightsDeliversTheBytesAndKeepsOneOfTheDescriptors(t *testing.T) {
	fds, err := sys.SocketPair()
	if err != nil {
		t.Fatal(err)
	}
	r := NewRights(fds[0])
	defer r.Close(false)
	reading, writing, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reading.Close()
	scratch := make([]byte, 16)
	if _, err := r.Read(scratch); !WouldBlock(err) {
		t.Errorf("an empty socket gave %v", err)
	}

	copies := make([]int, 200)
	for i := range copies {
		copies[i] = int(writing.Fd())
	}
	err = unix.Sendmsg(fds[1], []byte("hello"), unix.UnixRights(copies...), nil, 0)
	if err := errors.Join(err, writing.Close(), unix.Close(fds[1])); err != nil {
		t.Fatal(err)
	}
	if got, err := r.Read(scratch); string(got) != "hello" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
	if _, err := r.Read(scratch); !errors.Is(err, io.EOF) {
		t.Errorf("the end gave %v", err)
	}
	r.Take().Close()
	_ = reading.SetReadDeadline(time.Now().Add(10 * time.Second))
	if _, err := reading.Read(scratch); !errors.Is(err, io.EOF) {
		t.Errorf("a passed descriptor is still open: %v", err)
	}
}
