//go:build unix && (!(linux || darwin) || portable)

package datagram

import (
	"cmp"
	"net"
	"syscall"

	"github.com/evloop/evloop/internal/sys"
)

// takeOver returns a duplicate of conn, and closes that.
func takeOver(conn *net.UDPConn) (*net.UDPConn, error) {
	f, err := conn.File()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	own, err := net.FilePacketConn(f)
	if err != nil {
		return nil, err
	}
	_ = conn.Close() // the socket lives on in own
	return own.(*net.UDPConn), nil
}

// send fails with EAGAIN where package net would wait.
func (s *portable) send(d Outgoing) (err error) {
	var to syscall.Sockaddr
	if r := d.Route; r.IP.Is4() {
		to = &syscall.SockaddrInet4{Addr: r.IP.As4(), Port: int(r.Port)}
	} else if r.IP.Is6() {
		to = &syscall.SockaddrInet6{Addr: r.IP.As16(), Port: int(r.Port), ZoneId: r.Zone}
	}
	closed := s.raw.Control(func(fd uintptr) {
		_, err = sys.Retry(func() (int, error) { return syscall.SendmsgN(int(fd), d.Data, nil, to, 0) })
	})
	return cmp.Or(closed, err)
}
