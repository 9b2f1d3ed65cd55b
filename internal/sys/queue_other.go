//go:build !linux && (!darwin || portable)

package sys

// CountsOutput says whether Unacked and Unsent can ask the kernel.
const CountsOutput = false

// CountsEnd says whether Unacked counts a shutdown as one more byte.
const CountsEnd = false

// Unacked returns 0, since package syscall cannot ask what a socket has yet to deliver.
func Unacked(int) int { return 0 }

// Unsent returns 0, as Unacked does.
func Unsent(int) int { return 0 }
