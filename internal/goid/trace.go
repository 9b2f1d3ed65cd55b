//go:build !amd64 && !arm64

package goid

import "github.com/evloop/evloop/internal/inspect"

// Fast reports whether Current takes nanoseconds, and not microseconds.
const Fast = false

// Current returns the caller's goroutine, by the number in its stack trace.
func Current() (id ID) {
	for _, c := range inspect.CurrentGoroutine() {
		if '0' <= c && c <= '9' {
			id = 10*id + ID(c-'0')
		}
	}
	return max(id, 1) // the number can wrap round on 32 bits
}
