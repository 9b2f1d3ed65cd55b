package testos

import (
	"errors"
	"testing"
	"time"
)

// Get fails.
func (Option) Get(int) (int, error) { return 0, errors.ErrUnsupported }

// Set fails.
func (Option) Set(int, int) error { return errors.ErrUnsupported }

// Wine reports whether Wine stands in for Windows.
func Wine() bool { return false }

// AwaitSocket fails.
func AwaitSocket(int, bool, time.Duration) error { return errors.ErrUnsupported }

// CPUTime skips the test.
func CPUTime(t testing.TB) time.Duration {
	t.Helper()
	t.Skip("WebAssembly does not tell the CPU time")
	return 0
}
