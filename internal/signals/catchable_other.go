//go:build !unix

package signals

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
)

// refusal returns why sig cannot be caught, or nil. Go turns Windows' console events into
// two signals, and WebAssembly has none.
func refusal(sig os.Signal) error {
	if runtime.GOOS == "windows" && (sig == os.Interrupt || sig == syscall.SIGTERM) {
		return nil
	}
	return fmt.Errorf("%w: %w on %s", syscall.EINVAL, errors.ErrUnsupported, runtime.GOOS)
}
