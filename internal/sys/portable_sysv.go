//go:build solaris || aix

package sys

// LeftGroup cannot tell, since package syscall has no getpgid here.
func LeftGroup(int) bool { return false }

// hasHadWriter cannot tell, since package syscall has neither poll nor select here.
func hasHadWriter(int) bool { return false }
