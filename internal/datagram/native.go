//go:build (linux || darwin) && !portable

package datagram

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
	"github.com/evloop/evloop/internal/transport"
)

// native is a Socket whose descriptor the loop polls.
type native struct {
	fd      int
	addrs   Addrs
	batcher *sys.Batcher
	misses  int // receives in a row that found nothing
}

// Adopt takes over conn with its options and waiting datagrams. On success conn is
// closed, and on failure left as it was.
func Adopt(conn *net.UDPConn, shared *Buffers) (Socket, error) {
	fd, err := sys.Dup(conn)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	addrs := Addrs{Local: addrPort(conn.LocalAddr()), Remote: addrPort(conn.RemoteAddr()), IPv6: isIPv6(fd)}
	if addrs.Wildcard() {
		sys.ReportDestinations(fd, addrs.IPv6)
	}
	_ = conn.Close() // the socket lives on in fd
	return &native{fd: fd, addrs: addrs, batcher: &shared.batcher}, nil
}

func (*native) Start(transport.Notifier) {}

func (*native) Want(events transport.Events) transport.Events { return events }

func (s *native) Descriptor() int { return s.fd }

func (s *native) Addrs() Addrs { return s.addrs }

func (s *native) Receive(batch []Incoming) (int, error) {
	n, err := s.batcher.Receive(s.fd, batch)
	if n > 0 || !errors.Is(err, unix.EAGAIN) {
		s.misses = 0
		return n, err
	}
	// An option such as IP_RECVERR queues reports that keep the socket looking ready. By
	// now the application has had its chance to read them.
	s.misses++
	if s.misses > 2 {
		sys.DiscardErrorQueue(s.fd)
	}
	return n, err
}

func (s *native) Send(batch []Outgoing) (int, error) { return s.batcher.Send(s.fd, batch) }

func (s *native) Control(fn func(fd int) error) error { return fn(s.fd) }

func (s *native) Close() {
	_ = unix.Close(s.fd) // a UDP socket has no error left to report
}

func isIPv6(fd int) bool {
	sa, _ := unix.Getsockname(fd) // it does not fail on an open socket
	_, ok := sa.(*unix.SockaddrInet6)
	return ok
}
