//go:build unix

package signals

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestCheckWantsSignalsThatCanAllBeCaught(t *testing.T) {
	if err := Check([]os.Signal{os.Interrupt, syscall.SIGUSR1}); err != nil {
		t.Error(err)
	}
	for _, bad := range [][]os.Signal{nil, {nil}, {os.Interrupt, os.Kill}, {syscall.SIGSTOP}, {syscall.SIGPROF}, {syscall.Signal(0)}, {syscall.Signal(999)}} {
		if err := Check(bad); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%v gave %v", bad, err)
		}
	}
}

func TestOnlyLinuxHasRealTimeSignals(t *testing.T) {
	sig := syscall.Signal(firstRealTime)
	if !catchableOn("linux", sig) || catchableOn("linux", sig-1) || catchableOn("darwin", sig) {
		t.Errorf("signal %d is not the first real-time signal of Linux alone", sig)
	}
}

func TestMacOSDoesNotDeliverSIGPIPE(t *testing.T) {
	if !catchableOn("linux", syscall.SIGPIPE) || catchableOn("darwin", syscall.SIGPIPE) {
		t.Error("SIGPIPE must be accepted for Linux and refused for macOS")
	}
}
