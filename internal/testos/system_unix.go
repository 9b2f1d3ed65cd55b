//go:build unix

package testos

import (
	"errors"
	"os"
	"os/signal"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// On macOS the first Notify opens a pipe that stays, which is no leak of the test that makes it.
func init() {
	c := make(chan os.Signal, 1)
	signal.Notify(c, unix.SIGWINCH)
	signal.Stop(c)
}

// The socket options that tests use.
var (
	SendBuffer    = Option{unix.SOL_SOCKET, unix.SO_SNDBUF}
	ReceiveBuffer = Option{unix.SOL_SOCKET, unix.SO_RCVBUF}
	PendingError  = Option{unix.SOL_SOCKET, unix.SO_ERROR}
	KeepAlive     = Option{unix.SOL_SOCKET, unix.SO_KEEPALIVE}
	NoDelay       = Option{unix.IPPROTO_TCP, unix.TCP_NODELAY}
)

// Get reads the option.
func (o Option) Get(fd int) (int, error) { return unix.GetsockoptInt(fd, o.level, o.name) }

// Set writes the option.
func (o Option) Set(fd, value int) error { return unix.SetsockoptInt(fd, o.level, o.name, value) }

// Wine reports whether Wine stands in for Windows.
func Wine() bool { return false }

// AwaitSocket blocks until a socket has hung up or, with input, has something to read.
func AwaitSocket(fd int, input bool, limit time.Duration) error {
	query := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLHUP}}
	if input {
		query[0].Events |= unix.POLLIN
	}
	for {
		n, err := unix.Poll(query, int(limit.Milliseconds()))
		if n == 0 {
			return os.ErrDeadlineExceeded
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// CPUTime returns what the process has used.
func CPUTime(t testing.TB) time.Duration {
	t.Helper()
	var u unix.Rusage
	must(t, unix.Getrusage(unix.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// SocketPair returns two connected Unix sockets, which block.
func SocketPair(t testing.TB) (a, b *os.File) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
}

// MakeFIFO makes a named pipe.
func MakeFIFO(t testing.TB, path string) {
	t.Helper()
	must(t, unix.Mkfifo(path, 0o600))
}

// Signal sends the signal with a name such as "SIGHUP" to a process, or to the group -pid.
func Signal(t testing.TB, pid int, name string) {
	t.Helper()
	must(t, unix.Kill(pid, unix.SignalNum(name)))
}
