//go:build !unix

package testos

import (
	"os"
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

// SocketPair skips the test.
func SocketPair(t testing.TB) (a, b *os.File) {
	t.Helper()
	NeedUnix(t, "socket pairs")
	return nil, nil
}

// MakeFIFO skips the test.
func MakeFIFO(t testing.TB, _ string) {
	t.Helper()
	NeedUnix(t, "Unix's named pipes")
}

// Signal skips the test.
func Signal(t testing.TB, _ int, name string) {
	t.Helper()
	NeedUnix(t, "a way to send "+name)
}
