// Package signals knows which signals a Go program can catch. Package os/signal
// accepts the others in silence, and never delivers them.
package signals

import (
	"fmt"
	"os"
	"syscall"
)

// Check returns an error that matches [syscall.EINVAL] unless there are signals, and
// all can be caught.
func Check(signals []os.Signal) error {
	if len(signals) == 0 {
		return fmt.Errorf("no signal given: %w", syscall.EINVAL)
	}
	for _, sig := range signals {
		if err := refusal(sig); err != nil {
			return fmt.Errorf("signal %#v (%[1]v) cannot be caught: %w", sig, err)
		}
	}
	return nil
}
