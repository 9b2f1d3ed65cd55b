//go:build (darwin || (linux && (kqueuemodel || race))) && !portable

package sys

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// Batcher moves datagrams, here with a system call each. The zero value is ready.
type Batcher struct {
	to4     unix.SockaddrInet4
	to6     unix.SockaddrInet6
	control control
}

// Receive fills the first n places. An error is what came after those.
func (b *Batcher) Receive(fd int, batch []Incoming) (n int, err error) {
	for ; n < len(batch); n++ {
		d := &batch[n]
		var from unix.Sockaddr
		var controlSize int
		size, err := try(fault.Receive, func() (size int, err error) {
			size, controlSize, _, from, err = unix.Recvmsg(fd, d.Data[:cap(d.Data)], b.control.bytes(), unix.MSG_DONTWAIT)
			return size, err
		})
		if err != nil {
			return n, err
		}
		d.Data, d.From = d.Data[:size], addrPort(from)
		d.To, d.ToIsLocal = b.control.destination(controlSize)
	}
	return n, nil
}

// Send sends the first n datagrams. An error is why the next was not sent.
func (b *Batcher) Send(fd int, batch []Outgoing) (n int, err error) {
	for n, d := range batch {
		_, err := try(fault.Send, func() (int, error) { return 0, b.send(fd, &d) })
		if err != nil {
			return n, err
		}
	}
	return len(batch), nil
}

func (b *Batcher) send(fd int, d *Outgoing) error {
	to, source := b.sockaddr(d.Route), b.control.setSource(&d.Route)
	// On macOS, Sendmsg gives a control message with no data one byte to travel with.
	if source == nil || len(d.Data) == 0 && runtime.GOOS == "darwin" {
		return unix.Sendto(fd, d.Data, unix.MSG_DONTWAIT, to)
	}
	return unix.Sendmsg(fd, d.Data, source, to, unix.MSG_DONTWAIT)
}

func (b *Batcher) sockaddr(to Route) unix.Sockaddr {
	switch {
	case to.IP.Is4():
		b.to4 = unix.SockaddrInet4{Addr: to.IP.As4(), Port: int(to.Port)}
		return &b.to4
	case to.IP.Is6():
		b.to6 = unix.SockaddrInet6{Addr: to.IP.As16(), Port: int(to.Port), ZoneId: to.Zone}
		return &b.to6
	}
	return nil
}
