//go:build unix

package signals

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Linux numbers these from 32, but the runtime leaves the first three to the C library.
const firstRealTime, lastRealTime = 35, 64

func catchable(sig os.Signal) bool { return catchableOn(runtime.GOOS, sig) }

func catchableOn(goos string, sig os.Signal) bool {
	n, _ := sig.(syscall.Signal)
	if n == unix.SIGKILL || n == unix.SIGSTOP || n == unix.SIGPROF {
		return false
	}
	if n == unix.SIGPIPE && goos == "darwin" { // the runtime drops it there
		return false
	}
	return unix.SignalName(n) != "" || goos == "linux" && firstRealTime <= n && n <= lastRealTime
}
