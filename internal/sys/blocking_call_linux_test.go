//go:build !kqueuemodel

package sys

import (
	"errors"
	"syscall"
	"testing"
)

func TestInterruptEndsACallThatBlocksAndSparesTheDescriptor(t *testing.T) {
	for _, when := range []string{"before", "as it begins", "meanwhile"} {
		pipe, err := Pipe()
		if err != nil {
			t.Fatal(err)
		}
		b, err := NewBlocking(pipe[0])
		if err != nil {
			t.Fatal(err)
		}
		if when == "before" {
			b.Interrupt()
		}
		p := make([]byte, 1)
		_, err = b.move(func(fd int, p []byte) (int, error) {
			if when == "as it begins" {
				b.Interrupt()
			}
			go b.Interrupt()
			return syscall.Read(fd, p)
		}, p, b.bell[1])
		if !errors.Is(err, syscall.EAGAIN) {
			t.Errorf("interrupted %s: %v", when, err)
		}
		_, _ = syscall.Write(pipe[1], []byte("x")) // a failure shows below
		Close(pipe[1])
		if _, err := syscall.Read(b.fd, p); err != nil || p[0] != 'x' {
			t.Errorf("interrupted %s, the descriptor then gave %q, %v", when, p, err)
		}
		b.Close()
		Close(pipe[0])
	}
}
