//go:build !portable

package sys

import (
	"os"
	"strconv"
	"strings"
)

// pipeBuf is how much a pipe or socket that polls as writable is sure to take.
const pipeBuf = 4096

// writeRoom returns how much fd, which polls as writable, takes without waiting.
func writeRoom(int) int { return pipeBuf }

// reopenPath leaves out a pty's master, where opening makes a new pty, and a named
// pipe, whose new reader would not be told that the writer has already gone.
func reopenPath(fd int) (path string, ok bool) {
	path = "/proc/self/fd/" + strconv.Itoa(fd)
	target, _ := os.Readlink(path) // empty without /proc
	if strings.HasPrefix(target, "pipe:") {
		return path, !likeDarwin
	}
	return path, strings.HasPrefix(target, "/dev/tty") || strings.HasPrefix(target, "/dev/pts/") && target != "/dev/pts/ptmx"
}
