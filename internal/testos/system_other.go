//go:build !unix

package testos

import (
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// The socket options that tests use, by Winsock's numbers. WebAssembly has none.
var (
	SendBuffer    = Option{0xffff, 0x1001}
	ReceiveBuffer = Option{0xffff, 0x1002}
	PendingError  = Option{0xffff, 0x1007}
	KeepAlive     = Option{0xffff, 8}
	NoDelay       = Option{6, 1}
)

// Pipe returns the ends of a pipe, which block.
func Pipe(t testing.TB) (r, w *os.File) {
	t.Helper()
	NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	return r, w
}

// OpenBlocking is os.OpenFile.
func OpenBlocking(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, flags, 0o600)
	must(t, err)
	return f
}

// Blocks reports whether f is open, since nothing can make it non-blocking.
func Blocks(f *os.File) bool {
	_, err := f.Stat()
	return err == nil
}

// HasChild reports false, since no child lingers as a zombie here.
func HasChild(int) bool { return false }

// Each of the rest skips the test.

func SocketPair(t testing.TB) (a, b *os.File) {
	NeedUnix(t, "socket pairs")
	return nil, nil
}

func SignalNamed(t testing.TB, name string) syscall.Signal {
	NeedUnix(t, name)
	return 0
}

func Signal(t testing.TB, _ int, name string) { NeedUnix(t, "a way to send "+name) }
func MakeFIFO(t testing.TB, _ string)         { NeedUnix(t, "Unix's named pipes") }
func NewGroup(t testing.TB, _ *exec.Cmd)      { NeedUnix(t, "process groups") }
func LimitDescriptors(t testing.TB)           { NeedUnix(t, "a limit on descriptors") }
func Inheritable(t testing.TB, _ int)         { NeedUnix(t, "inherited descriptors") }
func Connect(t testing.TB, _ uintptr, _ netip.AddrPort) {
	NeedUnix(t, "word of an unreachable UDP peer")
}
func SendUrgent(t testing.TB, _ uintptr)     { NeedUnix(t, "a way to send urgent data") }
func ShortenBacklog(t testing.TB, _ uintptr) { NeedUnix(t, "a way to shorten a listener's backlog") }
