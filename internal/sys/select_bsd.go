//go:build dragonfly || freebsd || netbsd || openbsd || (darwin && portable)

package sys

import "syscall"

// pipeBuf is how much a pipe or socket that selects as writable is sure to take.
const pipeBuf = 512

// fdMask is half a word on FreeBSD and DragonFly, whose ports are all little-endian.
type fdMask uint32

func callSelect(n int, read, write *syscall.FdSet, limit *syscall.Timeval) error {
	return syscall.Select(n, read, write, nil, limit)
}
