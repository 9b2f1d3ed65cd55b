package sys

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// pipeBuf is how much a pipe or socket that polls as writable is sure to take.
const pipeBuf = 512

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
