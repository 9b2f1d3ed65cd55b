// Package testos lets one test run on every system. It tells what this one can do, skips
// with the reason where it cannot, and has the few system calls that tests share.
package testos

import (
	"errors"
	"os"
	"runtime"
	"testing"
)

// The families of systems that are not Unix.
const (
	Windows = runtime.GOOS == "windows"
	Wasm    = runtime.GOARCH == "wasm"
	Unix    = !Windows && !Wasm
)

// JSEvents is the function of a goroutine that the runtime keeps under JavaScript. It is no leak.
const JSEvents = "runtime.handleEvent"

// An Option is a socket option whose value is a number.
type Option struct{ level, name int }

// SkipIf skips the test, for the reason given, if cannot is true.
func SkipIf(t testing.TB, cannot bool, reason string) {
	t.Helper()
	if cannot {
		t.Skip(reason)
	}
}

// NeedNative skips a test of what only epoll and kqueue offer.
func NeedNative(t testing.TB, what string) {
	t.Helper()
	SkipIf(t, Portable, "the portable back end lacks "+what)
}

// NeedUnix skips a test that uses something of Unix.
func NeedUnix(t testing.TB, what string) {
	t.Helper()
	SkipIf(t, !Unix, runtime.GOOS+" lacks "+what)
}

// NeedProcesses skips a test that starts a child or makes a pipe.
func NeedProcesses(t testing.TB) {
	t.Helper()
	SkipIf(t, Wasm, "WebAssembly has neither processes nor pipes")
}

// NeedSockets skips a test that needs more than the network which Go imitates in WebAssembly.
func NeedSockets(t testing.TB) {
	t.Helper()
	SkipIf(t, Wasm, "WebAssembly has no real sockets")
}

// NeedUnixSockets skips a test of Unix sockets.
func NeedUnixSockets(t testing.TB) {
	t.Helper()
	NeedSockets(t)
	SkipIf(t, Wine(), "Wine has no Unix sockets")
}

// NeedResets skips a test that must tell a TCP reset from an orderly end.
func NeedResets(t testing.TB) {
	t.Helper()
	NeedSockets(t)
	SkipIf(t, Wine(), "Wine 8 shows a TCP reset as an orderly end")
}

// NeedSendQueue skips a test for which the loop must see what a socket has yet to deliver.
func NeedSendQueue(t testing.TB) {
	t.Helper()
	SkipIf(t, Portable && runtime.GOOS != "linux", runtime.GOOS+" does not show what a socket has yet to deliver")
}

// NeedDescriptorCount skips a test that relies on OpenDescriptors.
func NeedDescriptorCount(t testing.TB) {
	t.Helper()
	SkipIf(t, !listsDescriptors, runtime.GOOS+" does not list its descriptors")
}

const listsDescriptors = runtime.GOOS == "linux" || runtime.GOOS == "darwin"

// OpenDescriptors counts the process's descriptors. It gives 0 where they cannot be listed.
func OpenDescriptors(t testing.TB) int {
	t.Helper()
	if !listsDescriptors {
		return 0
	}
	// The first pipe makes the runtime open its own poller, which then stays.
	r, w, err := os.Pipe()
	must(t, err)
	must(t, errors.Join(r.Close(), w.Close()))
	dir, err := os.Open("/dev/fd")
	must(t, err)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	must(t, err)
	return len(names)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
