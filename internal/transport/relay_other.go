//go:build !linux || portable

package transport

import "errors"

// RelaySize is the most that a Relay moves at once.
const RelaySize = 0

// Relay needs splice, which only Linux has. Here nobody can join it, so pipes copy.
type Relay struct{}

func (*Relay) Join() bool                  { return false }
func (*Relay) Leave()                      {}
func (*Relay) Fill(*FD, int) (int, error)  { return 0, errors.ErrUnsupported }
func (*Relay) Drain(*FD, int) (int, error) { return 0, errors.ErrUnsupported }
func (*Relay) Read([]byte) (int, error)    { return 0, errors.ErrUnsupported }
