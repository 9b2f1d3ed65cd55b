//go:build unix && !solaris && !aix

package sys

import "syscall"

// LeftGroup reports whether a child that made a process group has moved to another.
func LeftGroup(pid int) bool {
	id, err := syscall.Getpgid(pid)
	return err == nil && id != pid
}
