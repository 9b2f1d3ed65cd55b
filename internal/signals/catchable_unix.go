//go:build unix

package signals

import (
	"os"
	"runtime"
	"strings"
	"syscall"
)

// Linux numbers these from 32, but the runtime leaves the first three to the C library.
const firstRealTime, lastRealTime = 35, 64

// refusal returns why sig cannot be caught, or nil.
func refusal(sig os.Signal) error {
	if catchableOn(runtime.GOOS, sig) {
		return nil
	}
	return syscall.EINVAL
}

func catchableOn(goos string, sig os.Signal) bool {
	n, _ := sig.(syscall.Signal)
	if n == syscall.SIGKILL || n == syscall.SIGSTOP || n == syscall.SIGPROF {
		return false
	}
	if n == syscall.SIGPIPE && goos == "darwin" { // the runtime drops it there
		return false
	}
	named := !strings.HasPrefix(n.String(), "signal ")
	return named || goos == "linux" && firstRealTime <= n && n <= lastRealTime
}
