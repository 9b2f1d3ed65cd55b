//go:build unix && !solaris && !aix && (!(linux || darwin) || portable)

package sys

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"
)

const pollIn, pollOut = 1, 2

// poll waits without a limit if timeout is negative, and otherwise not at all. It may return early.
func (b *Blocking) poll(event int16, timeout int) (ready bool) {
	last := max(b.fd, b.bell[0])
	read, write := newFDSet(last), newFDSet(last)
	set := read
	if event == pollOut {
		set = write
	}
	set.add(b.fd)
	read.add(b.bell[0])
	var limit *syscall.Timeval
	if timeout >= 0 {
		limit = new(syscall.Timeval)
	}
	if err := callSelect(last+1, read.raw(), write.raw(), limit); err != nil {
		return !errors.Is(err, syscall.EINTR) // the read or write names the cause
	}
	return set.has(b.fd)
}

// writeRoom returns how much fd, which selects as writable, takes without waiting.
func writeRoom(fd int) int {
	if IsDevice(fd) { // a terminal promises less
		return 128
	}
	return pipeBuf
}

// hasHadWriter reports whether a named pipe has input or has lost a writer. Elsewhere than
// on Linux, one that never had a writer may look the same, so it does not ask.
func hasHadWriter(fd int) bool {
	read := newFDSet(fd)
	read.add(fd)
	return runtime.GOOS == "linux" && callSelect(fd+1, read.raw(), nil, new(syscall.Timeval)) == nil && read.has(fd)
}

// An fdSet is a syscall.FdSet that can hold descriptors above 1,023, as the kernel allows.
type fdSet []fdMask

const maskBits = 8 * int(unsafe.Sizeof(fdMask(0)))

func newFDSet(last int) fdSet { return make(fdSet, max(last, 1023)/maskBits+1) }

func (s fdSet) add(fd int)          { s[fd/maskBits] |= 1 << (fd % maskBits) }
func (s fdSet) has(fd int) bool     { return s[fd/maskBits]&(1<<(fd%maskBits)) != 0 }
func (s fdSet) raw() *syscall.FdSet { return (*syscall.FdSet)(unsafe.Pointer(&s[0])) }
