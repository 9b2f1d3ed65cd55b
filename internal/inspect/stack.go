package inspect

import (
	"bytes"
	"runtime"
	"strings"
)

const maxStackDump = 64 << 20

// Goroutine is how a goroutine's stack begins in a dump, as in "goroutine 7 ".
type Goroutine string

// CurrentGoroutine returns the caller's goroutine. It takes microseconds.
func CurrentGoroutine() Goroutine {
	const prefix = "goroutine "
	id, _, _ := bytes.Cut(header()[len(prefix):], []byte(" "))
	return Goroutine(prefix + string(id) + " ")
}

// LockedToThread reports whether the caller's goroutine is locked to its thread. It
// takes microseconds.
func LockedToThread() bool { return bytes.Contains(header(), []byte("locked to thread")) }

// header returns the first line of the caller's stack trace.
func header() []byte {
	var trace [128]byte
	line, _, _ := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte("\n"))
	return line
}

// Stack returns the stack of another goroutine, or "". The runtime gives all or none, so
// this stops the world.
func (g Goroutine) Stack() string {
	for stack := range strings.SplitSeq(allStacks(), "\n\n") {
		if strings.HasPrefix(stack, string(g)) {
			return strings.TrimSpace(stack)
		}
	}
	return ""
}

// allStacks returns as many whole stacks as fit the largest dump, with blank lines between.
func allStacks() string {
	for size := 64 << 10; ; size *= 4 {
		dump := make([]byte, size)
		n := runtime.Stack(dump, true)
		if n < size {
			return string(dump[:n])
		}
		if size >= maxStackDump {
			return string(dump[:max(bytes.LastIndex(dump, []byte("\n\n")), 0)])
		}
	}
}
