//go:build amd64 || arm64

package goid

// Fast reports whether Current takes nanoseconds, and not microseconds.
const Fast = true

// Current returns the caller's goroutine. It is the address of the runtime's record of
// it, which is only compared, so nothing depends on that record's layout.
func Current() ID
