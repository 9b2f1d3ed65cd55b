//go:build !faults

package fault

import "syscall"

// Enabled reports whether this build can inject faults.
const Enabled = false

// Errno returns what the call must fail with instead of being made, or 0.
func Errno(Call) syscall.Errno { return 0 }

// Size returns how many of its n bytes or datagrams the call may move.
func Size(_ Call, n int) int { return n }
