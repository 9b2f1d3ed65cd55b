//go:build !(linux || darwin) || portable

package sys

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Batcher has nothing to keep, since package net moves one datagram at a time.
type Batcher struct{}

// CheckPollable refuses every descriptor.
func CheckPollable(int) error {
	return fmt.Errorf("the portable back end polls no descriptors: %w", errors.ErrUnsupported)
}

// ExitDescriptor has none to give, since nothing could poll it.
func ExitDescriptor(*os.Process) (fd int, ok bool) { return -1, false }

// GroupDescriptor has none to give.
func GroupDescriptor(*os.Process) (fd int, ok bool) { return -1, false }

// SignalGroup has no descriptor to use.
func SignalGroup(int, syscall.Signal) error { return errors.ErrUnsupported }

// AwaitExit returns false, since package os cannot wait for a child without reaping it.
func AwaitExit(int) bool { return false }
