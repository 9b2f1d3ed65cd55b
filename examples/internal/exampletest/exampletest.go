// Package exampletest runs an example server as a process of its own, by starting the
// test binary again.
package exampletest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop/internal/testos"
)

// Patience bounds every wait, so that a hang is a failure.
const Patience = 30 * time.Second

const childVariable = "EVLOOP_RUN_EXAMPLE"

// Main starts a TestMain. In a process from Command it runs main and exits.
func Main(main func()) {
	if os.Getenv(childVariable) != "" {
		main()
		os.Exit(0)
	}
}

// Command returns the example with the given arguments, on a free loopback port.
func Command(t *testing.T, args ...string) *exec.Cmd {
	cmd := Tool(t, os.Args[0], append([]string{"-addr", "127.0.0.1:0"}, args...)...)
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Tool returns a command that cannot outlive the test, which is skipped if there is no such program.
func Tool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	testos.NeedProcesses(t)
	if _, err := exec.LookPath(name); err != nil {
		t.Skip(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, name, args...)
}

// Start runs the example and returns the address that it printed. When the test ends,
// an interrupt must make it exit with success.
func Start(t *testing.T, args ...string) (addr string) {
	t.Helper()
	cmd := Command(t, args...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	Must(t, err)
	Must(t, cmd.Start())
	t.Cleanup(func() {
		if testos.Windows { // where only a kill can be sent
			_, _ = cmd.Process.Kill(), cmd.Wait()
			return
		}
		_ = cmd.Process.Signal(os.Interrupt) // Wait reports an early end
		if err := cmd.Wait(); err != nil {
			t.Errorf("the example ended with %v", err)
		}
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		t.Fatalf("the example printed %q (%v), want its address", line, err)
	}
	return addr
}

// Dial returns a connection that has a deadline, and is closed when the test ends.
func Dial(t *testing.T, addr string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, Patience)
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	Must(t, conn.SetDeadline(time.Now().Add(Patience)))
	return conn.(*net.TCPConn)
}

// HalfCloser is a TCP or TLS connection.
type HalfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// WantEcho sends size bytes and half-closes, and expects them all back and then a clean end.
func WantEcho(t *testing.T, conn HalfCloser, size int) {
	t.Helper()
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent) // it cannot fail
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(sent)
		written <- errors.Join(err, conn.CloseWrite())
	}()
	got, err := io.ReadAll(conn)
	Must(t, errors.Join(err, <-written))
	if !bytes.Equal(got, sent) {
		t.Errorf("the %d bytes that came back are not the %d sent", len(got), size)
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
