//go:build portable

package sys

import "syscall"

// pipeBuf is how much a pipe or socket that selects as writable is sure to take.
const pipeBuf = 4096

type fdMask uint

func callSelect(n int, read, write *syscall.FdSet, limit *syscall.Timeval) error {
	_, err := syscall.Select(n, read, write, nil, limit)
	return err
}
