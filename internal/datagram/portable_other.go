//go:build !unix

package datagram

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"
)

// sendPatience bounds a send's wait for room, since package net cannot try without waiting.
const sendPatience = 2 * time.Millisecond

// takeOver returns conn itself, without its deadlines.
func takeOver(conn *net.UDPConn) (*net.UDPConn, error) { return conn, conn.SetDeadline(time.Time{}) }

// send fails with EAGAIN if the socket stays full. It tries twice, since on a busy machine
// the first deadline can pass before the call has begun.
func (s *portable) send(d Outgoing) error {
	ip := d.Route.IP
	if d.Route.Zone != 0 {
		ip = ip.WithZone(strconv.FormatUint(uint64(d.Route.Zone), 10))
	}
	for range 2 {
		err := s.conn.SetWriteDeadline(time.Now().Add(sendPatience))
		switch {
		case err != nil:
		case ip.IsValid():
			_, err = s.conn.WriteToUDPAddrPort(d.Data, netip.AddrPortFrom(ip, d.Route.Port))
		default:
			_, err = s.conn.Write(d.Data)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return syscall.EAGAIN
}
