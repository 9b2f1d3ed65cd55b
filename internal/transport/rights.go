//go:build (linux || darwin) && !portable

package transport

import (
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// Rights is a Unix socket that is a [Passer]. Even one that wants no descriptors needs
// it: after a plain read macOS opens them all the same, and tells nobody their numbers.
type Rights struct {
	FD
	control  []byte
	incoming Passed
	outgoing []int
}

// NewRights takes ownership of fd, a non-blocking Unix stream socket.
func NewRights(fd int) *Rights {
	return &Rights{FD: NewFD(fd, Unix), control: make([]byte, sys.RightsSpace)}
}

// Read implements [Transport]. Only the last descriptor to come is kept.
func (r *Rights) Read(scratch []byte) ([]byte, error) {
	n, passed, err := sys.ReadRights(int(r.fd), scratch, r.control)
	for _, fd := range passed {
		r.dropIncoming()
		r.incoming = passedFD(fd)
	}
	if n == 0 && err == nil {
		return nil, io.EOF
	}
	return scratch[:n], err
}

// Write implements [Transport].
func (r *Rights) Write(vec [][]byte) (int, error) {
	if len(r.outgoing) == 0 {
		return r.FD.Write(vec)
	}
	n, err := sys.WriteRights(int(r.fd), vec[0], r.outgoing)
	r.outgoing = r.outgoing[:0]
	r.noteWrite(err)
	return n, err
}

// Pass implements [Passer].
func (r *Rights) Pass(fd int) { r.outgoing = append(r.outgoing[:0], fd) }

// Take implements [Passer].
func (r *Rights) Take() Passed {
	p := r.incoming
	r.incoming = nil
	return p
}

// Close implements [Transport].
func (r *Rights) Close(reset bool) (done bool) {
	r.dropIncoming()
	return r.FD.Close(reset)
}

func (r *Rights) dropIncoming() {
	if p := r.Take(); p != nil {
		p.Close()
	}
}

type passedFD int

func (p passedFD) Connection() (Connection, error) {
	local, remote, err := sys.StreamAddrs(int(p))
	if err == nil {
		err = os.NewSyscallError("fcntl", unix.SetNonblock(int(p), true))
	}
	if err != nil {
		p.Close()
		return Connection{}, err
	}
	c := Connection{FD: NewFD(int(p), socketKind(local)), Local: local, Remote: remote}
	c.FD.MarkUsed() // Close must also protect what the sender wrote
	if c.FD.kind == TCP {
		sys.Tune(int(p))
	}
	return c, nil
}

func (p passedFD) Listener() (net.Listener, error) {
	sys.KeepNonblocking(int(p))
	file := os.NewFile(uintptr(p), "passed socket")
	defer file.Close() //nolint:errcheck // the listener has a duplicate
	if _, _, err := sys.StreamAddrs(int(p)); err != nil {
		return nil, err
	}
	return net.FileListener(file)
}

func (p passedFD) Close() { _ = unix.Close(int(p)) } // this process wrote nothing to it
