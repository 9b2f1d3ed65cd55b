//go:build (linux || darwin) && !portable

package transport

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Rights is a Unix socket on which the peer may pass descriptors. A plain read would
// not do: macOS opens them all the same, and tells nobody their numbers.
type Rights struct {
	FD
	control []byte
}

// NewRights takes ownership of fd, a non-blocking Unix stream socket.
func NewRights(fd int) *Rights {
	return &Rights{FD: NewFD(fd, Unix), control: make([]byte, sys.RightsSpace)}
}

// Read implements [Transport].
func (r *Rights) Read(scratch []byte) ([]byte, error) {
	n, passed, err := sys.ReadRights(int(r.fd), scratch, r.control)
	r.accept(passed)
	if n == 0 && err == nil {
		return nil, io.EOF
	}
	return scratch[:n], err
}

// accept owns the descriptors that came, in order, with the bytes that Read is about to
// return. No message has a use for one, so it closes them.
func (*Rights) accept(passed []int) {
	for _, fd := range passed {
		_ = unix.Close(fd) // nothing was written to it
	}
}
