//go:build (linux || darwin) && !portable

package sys

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// DupFD returns a close-on-exec duplicate of fd.
func DupFD(fd int) (int, error) {
	if errno := fault.Errno(fault.Open); errno != 0 {
		return -1, os.NewSyscallError("fcntl", errno)
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return dup, os.NewSyscallError("fcntl", err)
}

// CheckPollable refuses what epoll would, since kqueue accepts it and then stays silent.
func CheckPollable(fd int) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); errors.Is(err, unix.EBADF) {
		return fmt.Errorf("it is closed: %w", err)
	} else if err != nil {
		return err
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return fmt.Errorf("it is a regular file, which is always ready: %w", unix.EPERM)
	case unix.S_IFDIR:
		return fmt.Errorf("it is a directory: %w", unix.EPERM)
	}
	return nil
}

// SendFile sends up to n bytes of file, from off. It does not retry, because macOS can
// give a count together with any error. It returns 0 and nil at the file's end.
func SendFile(socket, file int, off int64, n int) (int, error) {
	if errno := fault.Errno(fault.SendFile); errno != 0 {
		return 0, errno
	}
	KeepNonblocking(socket)
	n, err := unix.Sendfile(socket, file, &off, fault.Size(fault.SendFile, n))
	return max(n, 0), err
}

// Refused reports whether err says that the system does not offer a call, or not for these
// descriptors, as under seccomp and gVisor. A plainer call may still work.
func Refused(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM)
}

// Tune gives a TCP socket the options that package net does. Failures are ignored:
// they mean that the peer has reset it, which the first read reports.
func Tune(fd int) {
	const idleSeconds, probes = 15, 9
	for _, o := range [...]struct{ level, name, value int }{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{unix.IPPROTO_TCP, tcpKeepIdle, idleSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, idleSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, probes},
	} {
		_ = unix.SetsockoptInt(fd, o.level, o.name, o.value)
	}
}

// ResetOnClose makes closing a TCP socket discard its output and reset the peer. On macOS
// it does nothing once both directions are shut, and the output is then still delivered.
func ResetOnClose(fd int) {
	if !shutLikeDarwin(fd) {
		_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // otherwise it fails only if already reset
	}
}

// LostPeer returns ECONNRESET if a TCP socket has no peer: it was reset, or both ends have finished.
func LostPeer(fd int) error {
	if !connected(fd) {
		return unix.ECONNRESET
	}
	return nil
}

// LocalIP returns the address that an IP socket is bound to.
func LocalIP(fd int) netip.Addr {
	sa, _ := unix.Getsockname(fd) // nil gives the zero address
	return addrPort(sa).Addr()
}

// PeerPath returns the name that a Unix socket's peer is bound to, as package net gives it.
func PeerPath(fd int) string {
	sa, _ := getpeername(fd) // a peer that has gone has no name
	if peer, ok := sa.(*unix.SockaddrUnix); ok {
		return peer.Name
	}
	return ""
}

func getpeername(fd int) (unix.Sockaddr, error) {
	if shutLikeDarwin(fd) {
		return nil, unix.EINVAL
	}
	return unix.Getpeername(fd)
}

func addrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(addr6(sa.Addr, sa.ZoneId), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

func addr6(ip [16]byte, zone uint32) netip.Addr {
	addr := netip.AddrFrom16(ip).Unmap()
	if zone != 0 {
		return addr.WithZone(strconv.FormatUint(uint64(zone), 10))
	}
	return addr
}

// shorten cuts vec to the size that an injected fault allows.
func shorten(vec [][]byte) [][]byte {
	if !fault.Enabled {
		return vec
	}
	total := 0
	for _, p := range vec {
		total += len(p)
	}
	var short [][]byte
	for left := fault.Size(fault.Write, total); left > 0; vec = vec[1:] {
		p := vec[0][:min(len(vec[0]), left)]
		short, left = append(short, p), left-len(p)
	}
	return short
}

// try is Retry for a call into which faults can be injected.
func try(kind fault.Call, call func() (int, error)) (int, error) {
	if !fault.Enabled {
		return Retry(call)
	}
	return Retry(func() (int, error) {
		if errno := fault.Errno(kind); errno != 0 {
			return 0, errno
		}
		return call()
	})
}
