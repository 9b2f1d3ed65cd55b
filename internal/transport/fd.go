//go:build (linux || darwin) && !portable

package transport

import (
	"cmp"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop/internal/sys"
)

// FD is the transport of a socket, a pipe or a terminal that the loop polls. The zero
// value is no descriptor. It is small, since a server may hold a million.
type FD struct {
	fd    int32
	kind  Kind
	flags fdFlags

	// The peer of an accepted TCP socket, in less room than a net.Addr takes.
	peerPort uint16
	peerIP   [16]byte
}

type fdFlags uint8

const (
	used       fdFlags = 1 << iota // something may have been written
	shut                           // the writing direction is
	endCounted                     // and the kernel counts that as a byte to deliver
	broken                         // a write has taken the error, which the kernel reports once
	everLent                       // so another call may have taken it
	lent
	closeOnReturn
	private // only this package has set its options
)

// NewFD takes ownership of fd, which is non-blocking.
func NewFD(fd int, kind Kind) FD { return FD{fd: int32(fd), kind: kind} }

// Number returns the descriptor, if there is one.
func (f *FD) Number() (fd int, ok bool) { return int(f.fd), f.kind != 0 }

// Peer returns the peer of an accepted TCP socket, and otherwise the zero address.
func (f *FD) Peer() netip.AddrPort {
	if f.peerPort == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(f.peerIP).Unmap(), f.peerPort)
}

// Used reports whether anything may have been written.
func (f *FD) Used() bool { return f.has(used) }

// MarkUsed says that the descriptor's last owner may have written to it.
func (f *FD) MarkUsed() { f.flags |= used }

// Start does nothing, since the poller sees all.
func (*FD) Start(Notifier) {}

// Want leaves the events to the poller.
func (*FD) Want(events Events) Events { return events }

// Kind implements [Transport].
func (f *FD) Kind() Kind { return f.kind }

// Read implements [Transport].
func (f *FD) Read(scratch []byte) ([]byte, error) {
	n, err := sys.Read(int(f.fd), f.kind != Pipe, scratch)
	if n == 0 && err == nil {
		return nil, cmp.Or(f.missedReset(), io.EOF)
	}
	if err != nil && hungUp(int(f.fd), err) {
		err = io.EOF
	}
	return scratch[:n], err
}

// missedReset tells an end of input from a reset that some other call was told of.
func (f *FD) missedReset() error {
	switch {
	case f.kind != TCP:
	case f.has(broken):
		return syscall.ECONNRESET
	case f.has(everLent) && !f.has(shut):
		return sys.LostPeer(int(f.fd))
	}
	return nil
}

// Write implements [Transport].
func (f *FD) Write(vec [][]byte) (int, error) {
	n, err := sys.Write(int(f.fd), f.kind != Pipe, vec)
	f.noteWrite(err)
	return n, err
}

// WriteLast is Write for the last bytes before CloseWrite or Close, which then leave in
// one packet with the end where the system can do that.
func (f *FD) WriteLast(vec [][]byte) (int, error) {
	if f.kind != TCP || len(vec) > 1 {
		return f.Write(vec)
	}
	n, err := sys.WriteLast(int(f.fd), vec)
	f.noteWrite(err)
	return n, err
}

func (f *FD) noteWrite(err error) {
	f.flags |= used
	if Failed(err) {
		f.flags |= broken
	}
}

// CloseWrite half-closes a socket. That fails only after a reset, which Read or Err reports.
func (f *FD) CloseWrite() error {
	told := f.kind != Pipe && sys.Shutdown(int(f.fd))
	if told && sys.CountsEnd {
		f.flags |= endCounted
	}
	f.flags |= shut
	return nil
}

// Outstanding implements [Transport].
func (f *FD) Outstanding(stage Stage) (n int) {
	switch {
	case f.kind == TCP:
	case stage == Unread && f.has(used):
		return sys.Unread(int(f.fd), f.kind != Pipe)
	default:
		return 0
	}
	if stage == Unsent {
		n = sys.Unsent(int(f.fd))
	} else {
		n = sys.Unacked(int(f.fd))
	}
	if f.has(endCounted) && n > 0 {
		n-- // the end is not output, and peers delay its acknowledgement
	}
	return n
}

// Err implements [Transport].
func (f *FD) Err() error {
	if f.kind == Pipe {
		if f.has(used) && sys.AwaitWritable(int(f.fd), 0) { // a terminal that has hung up only ever says "not now"
			return syscall.EPIPE
		}
		return nil
	}
	if err := sys.PendingError(int(f.fd)); err != nil {
		return err
	}
	if f.kind == Unix { // a peer that has closed sends no reset, and no keep-alive would find it out
		if !f.has(shut) && sys.AwaitWritable(int(f.fd), 0) {
			return syscall.EPIPE
		}
		return nil
	}
	// Some other call may have been told of the reset. An orderly end leaves no peer
	// either, but only after ours, and with every byte acknowledged.
	if err := sys.LostPeer(int(f.fd)); err != nil && (!f.has(shut) || f.Outstanding(Undelivered) > 0) {
		return err
	}
	return nil
}

// AwaitWritable implements [Waiter].
func (f *FD) AwaitWritable(d time.Duration) { sys.AwaitWritable(int(f.fd), d) }

// Control implements [Transport].
func (f *FD) Control(fn func(fd int) error) error {
	f.flags &^= private
	return fn(int(f.fd))
}

// Lend gives the descriptor to another goroutine for writing. Until Return it stays
// open, even after Close, so that its number cannot be reused.
func (f *FD) Lend() (fd int) {
	f.flags |= lent | everLent | used
	return int(f.fd)
}

// Return ends the loan.
func (f *FD) Return() {
	f.flags &^= lent
	if f.has(closeOnReturn) {
		f.Close(false)
	}
}

// Detach implements [Detacher]. The descriptor is closed even if it fails, and then with a reset.
func (f *FD) Detach() (conn net.Conn, input []byte, err error) {
	file := os.NewFile(uintptr(f.fd), "socket")
	defer file.Close()
	conn, err = net.FileConn(file)
	if err != nil && f.kind == TCP {
		sys.ResetOnClose(int(f.fd))
	}
	return conn, nil, err
}

// Close implements [Transport].
func (f *FD) Close(reset bool) (done bool) {
	if reset && f.kind == TCP {
		sys.ResetOnClose(int(f.fd))
	}
	switch {
	case f.has(lent):
		f.flags |= closeOnReturn
	case f.has(private):
		sys.ClosePrivate(int(f.fd))
	default:
		sys.Close(int(f.fd))
	}
	return true
}

func (f *FD) has(flag fdFlags) bool { return f.flags&flag != 0 }
