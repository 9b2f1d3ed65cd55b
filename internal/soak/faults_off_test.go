//go:build !faults

package soak

import "math/rand/v2"

func (*round) injectFaults(*rand.Rand) (stop func()) { return func() {} }
