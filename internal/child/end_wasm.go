package child

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// WebAssembly has no processes. Start refuses every command before it needs any of these,
// and TakeChannel fails at inheritedEnd.

const (
	channelFDVar   = "NODE_CHANNEL_FD"
	channelModeVar = "NODE_CHANNEL_SERIALIZATION_MODE"
	channelKind    = "a channel that WebAssembly can use"
)

func openEnds(Pipes) (End, *os.File, error)           { return End{}, nil, errors.ErrUnsupported }
func openCopierEnds(Pipes) (_, _ *os.File, _ error)   { return nil, nil, errors.ErrUnsupported }
func openNull() (*os.File, error)                     { return nil, errors.ErrUnsupported }
func inherit(*exec.Cmd, *os.File) int                 { return -1 }
func isChannel(int) bool                              { return true }
func keepFromChildren(int)                            {}
func inheritedEnd(int) (End, error)                   { return End{}, errors.ErrUnsupported }
func signalProcess(*os.Process, syscall.Signal) error { return errors.ErrUnsupported }
