package testos

import (
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

var (
	wsaPoll = syscall.NewLazyDLL("ws2_32.dll").NewProc("WSAPoll")
	isWine  = sync.OnceValue(func() bool { return syscall.NewLazyDLL("ntdll.dll").NewProc("wine_get_version").Find() == nil })
)

// Get reads the option.
func (o Option) Get(fd int) (int, error) {
	return syscall.GetsockoptInt(syscall.Handle(fd), o.level, o.name)
}

// Set writes the option.
func (o Option) Set(fd, value int) error {
	return syscall.SetsockoptInt(syscall.Handle(fd), o.level, o.name, value)
}

// Wine reports whether Wine stands in for Windows.
func Wine() bool { return isWine() }

// AwaitSocket blocks until a socket has hung up or, with input, has something to read.
func AwaitSocket(fd int, input bool, limit time.Duration) error {
	query := struct {
		socket        uintptr
		events, found int16
	}{socket: uintptr(fd)}
	if input {
		query.events = 0x100 // POLLRDNORM
	}
	n, _, err := wsaPoll.Call(uintptr(unsafe.Pointer(&query)), 1, uintptr(limit.Milliseconds()))
	switch int32(n) {
	case 0:
		return os.ErrDeadlineExceeded
	case 1:
		return nil
	}
	return err
}

// CPUTime returns what the process has used.
func CPUTime(t testing.TB) time.Duration {
	t.Helper()
	self, _ := syscall.GetCurrentProcess() // a constant
	var created, exited, kernel, user syscall.Filetime
	must(t, syscall.GetProcessTimes(self, &created, &exited, &kernel, &user))
	return time.Duration(kernel.Nanoseconds() + user.Nanoseconds() - 2*new(syscall.Filetime).Nanoseconds())
}
