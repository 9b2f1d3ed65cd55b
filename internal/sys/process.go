//go:build (linux || darwin) && !portable

package sys

import (
	"golang.org/x/sys/unix"
)

// RightsSpace is room for the most descriptors that one message can pass: 253 on Linux
// and 512 on macOS, which leaks those that do not fit.
var RightsSpace = unix.CmsgSpace(512 * 4)

func parseRights(control []byte) (rights []int) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for _, m := range messages {
		passed, _ := unix.ParseUnixRights(&m) // nil for another kind of message
		rights = append(rights, passed...)
	}
	return rights
}
