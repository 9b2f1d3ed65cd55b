//go:build unix

package testos

import (
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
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
	fds, err := sys.SocketPair()
	must(t, err)
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
}

// Pipe returns the ends of a pipe, which block.
func Pipe(t testing.TB) (r, w *os.File) {
	t.Helper()
	fds, err := sys.Pipe()
	must(t, err)
	return os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe")
}

// OpenBlocking is os.OpenFile, which would make a device non-blocking.
func OpenBlocking(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
	must(t, err)
	return os.NewFile(uintptr(fd), path)
}

// MakeFIFO makes a named pipe.
func MakeFIFO(t testing.TB, path string) {
	t.Helper()
	must(t, unix.Mkfifo(path, 0o600))
}

// SignalNamed returns the signal with a name such as "SIGHUP".
func SignalNamed(_ testing.TB, name string) syscall.Signal { return unix.SignalNum(name) }

// Signal sends the signal with a name such as "SIGHUP" to a process, or to the group -pid.
func Signal(t testing.TB, pid int, name string) {
	t.Helper()
	must(t, unix.Kill(pid, SignalNamed(t, name)))
}

// HasChild reports whether there is a child that has not been reaped, with that pid or
// with any for -1. If it has exited, it is reaped now.
func HasChild(pid int) bool {
	_, err := syscall.Wait4(pid, nil, unix.WNOHANG, nil)
	return !errors.Is(err, unix.ECHILD)
}

// NewGroup makes a command the leader of a new process group.
func NewGroup(_ testing.TB, cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

// LimitDescriptors lowers the process's limit for good.
func LimitDescriptors(t testing.TB) {
	t.Helper()
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}))
}

// Blocks reports whether f is open and blocking.
func Blocks(f *os.File) bool {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// Inheritable lets children inherit fd.
func Inheritable(t testing.TB, fd int) {
	t.Helper()
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
	must(t, err)
}

// Connect gives a UDP socket another peer.
func Connect(t testing.TB, fd uintptr, to netip.AddrPort) {
	t.Helper()
	must(t, unix.Connect(int(fd), &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}))
}

// SendUrgent sends one byte of TCP's urgent data.
func SendUrgent(t testing.TB, fd uintptr) {
	t.Helper()
	must(t, unix.Sendto(int(fd), []byte("!"), unix.MSG_OOB, nil))
}

// ShortenBacklog leaves a listening socket the least room for waiting connections.
func ShortenBacklog(t testing.TB, fd uintptr) {
	t.Helper()
	must(t, unix.Listen(int(fd), 0))
}
