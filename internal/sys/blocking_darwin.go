//go:build !portable

package sys

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// pipeBuf is how much a pipe or socket that polls as writable is sure to take.
const pipeBuf = 512

// writeRoom returns how much fd, which polls as writable, takes without waiting. Kqueue
// says so, and at a pipe's usual 16 to 64 KiB asking costs far less than small writes.
func writeRoom(fd int) int {
	kq, err := unix.Kqueue() // no child inherits it
	if err != nil {
		return pipeBuf
	}
	defer unix.Close(kq)
	var change, event [1]unix.Kevent_t
	unix.SetKevent(&change[0], fd, unix.EVFILT_WRITE, unix.EV_ADD)
	n, _ := unix.Kevent(kq, change[:], event[:], new(unix.Timespec)) // a failure gives no event
	if n < 1 || event[0].Flags&unix.EV_ERROR != 0 {
		return pipeBuf
	}
	return max(int(event[0].Data), pipeBuf)
}

// reopenPath knows only a pty's slave: opening /dev/fd/N would share the description.
func reopenPath(fd int) (path string, ok bool) {
	var have, named unix.Stat_t
	if unix.Fstat(fd, &have) != nil || have.Mode&unix.S_IFMT != unix.S_IFCHR {
		return "", false
	}
	number := strconv.Itoa(int(unix.Minor(uint64(have.Rdev))))
	path = "/dev/ttys" + "000"[min(len(number), 3):] + number
	return path, unix.Stat(path, &named) == nil && named.Rdev == have.Rdev
}
