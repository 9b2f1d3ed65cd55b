//go:build unix

package sys

import "syscall"

// FindWriter reports whether a named pipe, opened for reading without waiting, has a writer
// or has had one. Only a read shows a silent writer, and taken is what that read got.
func FindWriter(fd int) (taken []byte, found bool) {
	if hasHadWriter(fd) {
		return nil, true
	}
	var first [1]byte
	n, err := Retry(func() (int, error) { return syscall.Read(fd, first[:]) })
	return first[:n], n > 0 || err != nil
}
