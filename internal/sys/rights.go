//go:build (linux || darwin) && !portable

package sys

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// RightsSpace is room for the most descriptors that one message can pass: 253 on Linux
// and 512 on macOS, which leaks those that do not fit.
var RightsSpace = unix.CmsgSpace(512 * 4)

// WriteRights writes p, which is not empty, to a Unix socket. If it counts any bytes,
// the descriptors have gone with them.
func WriteRights(fd int, p []byte, rights []int) (int, error) {
	KeepNonblocking(fd)
	p = p[:fault.Size(fault.Write, len(p))]
	n, err := try(fault.Write, func() (int, error) {
		return unix.SendmsgN(fd, p, unix.UnixRights(rights...), nil, unix.MSG_DONTWAIT)
	})
	switch {
	case errors.Is(err, unix.EMSGSIZE): // macOS, when the socket has no room for the descriptors
		err = unix.ENOBUFS
	case errors.Is(err, unix.ETOOMANYREFS): // Linux, when the user has too many on their way
		err = unix.ENOBUFS
	}
	return n, err
}

// StreamAddrs returns the addresses of a TCP or Unix stream socket, and an error for any
// other descriptor. A socket that has no peer gives an empty remote address.
func StreamAddrs(fd int) (local, remote net.Addr, err error) {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return nil, nil, os.NewSyscallError("getsockopt", err)
	}
	name, err := unix.Getsockname(fd)
	if err != nil {
		return nil, nil, os.NewSyscallError("getsockname", err)
	}
	if path, ok := name.(*unix.SockaddrUnix); ok && kind == unix.SOCK_STREAM {
		return &net.UnixAddr{Net: "unix", Name: path.Name}, &net.UnixAddr{Net: "unix", Name: PeerPath(fd)}, nil
	}
	if ip := addrPort(name); ip.IsValid() && kind == unix.SOCK_STREAM {
		peer, _ := getpeername(fd) // nil gives the zero address
		return net.TCPAddrFromAddrPort(ip), net.TCPAddrFromAddrPort(addrPort(peer)), nil
	}
	return nil, nil, errors.New("it is not a TCP or Unix stream socket")
}

func parseRights(control []byte) (rights []int) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for _, m := range messages {
		passed, _ := unix.ParseUnixRights(&m) // nil for another kind of message
		rights = append(rights, passed...)
	}
	return rights
}
