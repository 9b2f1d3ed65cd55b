//go:build !kqueuemodel && !race && !portable

package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/fault"
)

// Batcher moves datagrams, here with one system call a batch. The zero value is ready.
type Batcher struct {
	headers  [MaxBatch]mmsghdr
	iov      [MaxBatch]unix.Iovec
	names    [MaxBatch]rawAddr
	controls [MaxBatch]control
}

type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// Receive fills the first n places. An error is what came after those.
func (b *Batcher) Receive(fd int, batch []Incoming) (n int, err error) {
	for i := range batch {
		d := &batch[i]
		b.describe(i, d.Data[:cap(d.Data)], unix.SizeofSockaddrInet6, b.controls[i].bytes())
	}
	n, err = raw(unix.SYS_RECVMMSG, fd, unsafe.Pointer(&b.headers), len(batch), unix.MSG_DONTWAIT)
	for i := range n {
		d, h := &batch[i], &b.headers[i]
		d.Data, d.From = d.Data[:h.size], b.names[i].addrPort()
		d.To, d.ToIsLocal = b.controls[i].destination(int(h.Controllen))
	}
	return n, err
}

// Send sends the first n datagrams. An error is why the next was not sent. Linux
// gives one only if n is 0, and otherwise just stops.
func (b *Batcher) Send(fd int, batch []Outgoing) (n int, err error) {
	for i := range batch {
		d := &batch[i]
		b.describe(i, d.Data, b.names[i].set(&d.Route), b.controls[i].setSource(&d.Route))
	}
	n, err = raw(unix.SYS_SENDMMSG, fd, unsafe.Pointer(&b.headers), fault.Size(fault.Send, len(batch)), sendFlags)
	clear(b.iov[:len(batch)])
	return n, err
}

func (b *Batcher) describe(i int, data []byte, nameSize uint32, messages []byte) {
	b.iov[i].Base = unsafe.SliceData(data)
	b.iov[i].SetLen(len(data))
	h := &b.headers[i].Msghdr
	*h = unix.Msghdr{Iov: &b.iov[i], Iovlen: 1, Namelen: nameSize, Control: unsafe.SliceData(messages)}
	h.SetControllen(len(messages))
	if nameSize > 0 {
		h.Name = (*byte)(unsafe.Pointer(&b.names[i]))
	}
}

// set stores to, and returns its size.
func (a *rawAddr) set(to *Route) uint32 {
	switch port := networkOrder(to.Port); {
	case to.IP.Is4():
		*a.inet4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: to.IP.As4()}
		return unix.SizeofSockaddrInet4
	case to.IP.Is6():
		*a = rawAddr{Family: unix.AF_INET6, Port: port, Addr: to.IP.As16(), Scope_id: to.Zone}
		return unix.SizeofSockaddrInet6
	}
	return 0
}
