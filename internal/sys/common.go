// Package sys is the system calls behind streams, UDP and processes, with the differences
// between systems taken out. Descriptors are non-blocking, calls are retried after EINTR,
// and the calls that move bytes return bare errno values. On Windows a descriptor is a handle.
//
// The portable back end has only what files, pipes and children need, on package syscall.
package sys

import (
	"errors"
	"syscall"
)

// MaxVec is the most slices that one write takes.
const MaxVec = 64

// Dup returns a close-on-exec duplicate of c's descriptor.
func Dup(c syscall.Conn) (fd int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return -1, err
	}
	if cerr := raw.Control(func(from uintptr) { fd, err = DupFD(int(from)) }); cerr != nil {
		return -1, cerr
	}
	return fd, err
}

// Retry calls call until it is not interrupted. The count is never negative.
func Retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, syscall.EINTR) {
			return max(n, 0), err
		}
	}
}
