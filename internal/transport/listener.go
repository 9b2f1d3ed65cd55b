//go:build (linux || darwin) && !portable

package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// socketListener is a listening socket that the loop polls.
type socketListener struct {
	fd    int
	addr  net.Addr
	path  *socketPath // nil for TCP
	tuned bool        // connections inherit their socket options

	private atomic.Bool // Listen made it, and File has not shared it

	mu     sync.Mutex // between File and Close
	closed bool

	// With a wildcard address each connection has a local address of its own. This is
	// the latest, which the next is likely to share.
	lastIP    netip.Addr
	lastLocal net.Addr
}

func listen(network, address string) (Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // its sockets do not pass their options on
	if network != "unix" {
		config.Control = func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(fd uintptr) { sys.Tune(int(fd)) })
		}
	}
	socket, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	ln, err := fromListener(socket, sys.InheritsOptions)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	ln.private.Store(true)
	if ln.path != nil {
		ln.path.made = true
	}
	return ln, nil
}

func takeListener(socket net.Listener) (Listener, error) {
	ln, err := fromListener(socket, false)
	if err != nil {
		return nil, err
	}
	return ln, nil
}

func fromListener(socket net.Listener, tuned bool) (*socketListener, error) {
	fd, err := duplicate(socket.(syscall.Conn))
	if err != nil {
		return nil, err
	}
	ln := &socketListener{fd: fd, addr: socket.Addr(), tuned: tuned}
	if original, ok := socket.(*net.UnixListener); ok {
		ln.path = newSocketPath(original)
	} else {
		_ = socket.Close() // the socket lives on in fd
	}
	return ln, nil
}

func (*socketListener) Start(Notifier)               {}
func (*socketListener) Want(events Events) Events    { return events }
func (ln *socketListener) Addr() net.Addr            { return ln.addr }
func (ln *socketListener) Number() (fd int, ok bool) { return ln.fd, true }

func (ln *socketListener) Accept() (Connection, error) {
	unshared := ln.private.Load()
	fd, peer, err := sys.Accept(ln.fd, unshared)
	switch {
	case err == nil:
	case errors.Is(err, ErrAgain) || errors.Is(err, unix.ECONNABORTED) || errors.Is(err, unix.EINTR):
		return Connection{}, ErrAgain // if more are waiting, the poller says so again
	default:
		return Connection{}, os.NewSyscallError("accept", err)
	}
	c := Connection{FD: NewFD(fd, socketKind(ln.addr)), Local: ln.addr}
	if unshared {
		c.FD.flags |= private
	}
	tcp, ok := ln.addr.(*net.TCPAddr)
	if !ok {
		c.Remote = &net.UnixAddr{Net: "unix", Name: sys.PeerPath(fd)}
		return c, nil
	}
	if !ln.tuned {
		sys.Tune(fd)
	}
	if tcp.IP.IsUnspecified() {
		c.Local = ln.localAddr(sys.LocalIP(fd), uint16(tcp.Port))
	}
	if peer.Addr().Zone() == "" && peer.Port() != 0 {
		c.FD.peerIP, c.FD.peerPort = peer.Addr().As16(), peer.Port()
	} else {
		c.Remote = net.TCPAddrFromAddrPort(peer)
	}
	return c, nil
}

func (ln *socketListener) localAddr(ip netip.Addr, port uint16) net.Addr {
	if ln.lastLocal == nil || ip != ln.lastIP {
		ln.lastIP, ln.lastLocal = ip, net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, port))
	}
	return ln.lastLocal
}

// File implements [Sharer].
func (ln *socketListener) File() (*os.File, error) {
	ln.private.Store(false)
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.closed {
		return nil, net.ErrClosed
	}
	file, err := shareDescriptor(uintptr(ln.fd), ln.addr)
	if err == nil && ln.path != nil {
		ln.path.shared = true
	}
	return file, err
}

func (ln *socketListener) Close(bool) (done bool) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.closed = true
	_ = unix.Close(ln.fd) // a listening socket has no error to report
	if ln.path != nil {
		ln.path.remove()
	}
	return true
}
