package evws

import "github.com/evloop/evloop"

// SetMaxHeld spares a test the filling of 1 GiB.
func SetMaxHeld(l *evloop.Loop, n int) { hubOf(l).maxHeld = n }

// Held returns the bytes of l's buffers that are in use.
func Held(l *evloop.Loop) int { return hubOf(l).buffers.Lent() }
