//go:build !kqueuemodel && !race && !portable

package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// ReadRights reads a Unix socket, and also returns the descriptors that were passed with
// those bytes, close-on-exec. The scratch space, control, is RightsSpace long.
func ReadRights(fd int, p, control []byte) (n int, rights []int, err error) {
	iov := unix.Iovec{Base: &p[0]}
	iov.SetLen(len(p))
	msg := unix.Msghdr{Iov: &iov, Iovlen: 1, Control: &control[0]}
	msg.SetControllen(len(control))
	n, err = raw(unix.SYS_RECVMSG, fd, unsafe.Pointer(&msg), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC, 0)
	if err != nil {
		return 0, nil, err
	}
	return n, parseRights(control[:msg.Controllen]), nil
}
