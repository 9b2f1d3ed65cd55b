package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// ErrNoChannel reports that this process inherited no channel, or that it has been taken.
var ErrNoChannel = errors.New("evloop: no message channel to a parent")

// firstExtraFD is the descriptor that a child gets for the first of cmd.ExtraFiles.
const firstExtraFD = 3

// TakeChannel returns this process's end of the channel to its parent, and keeps that
// and its variables from further children.
func TakeChannel() (End, error) {
	fd, err := findChannel()
	if err != nil {
		return End{}, err
	}
	keepFromChildren(fd)
	if mode := os.Getenv(channelModeVar); mode != "" && mode != "json" {
		return End{}, fmt.Errorf("evloop: the parent's channel has serialization %q, and only json is supported", mode)
	}
	end, err := inheritedEnd(fd)
	err = errors.Join(err, os.Unsetenv(channelFDVar), os.Unsetenv(channelModeVar))
	if err != nil {
		return End{}, fmt.Errorf("evloop: ParentIPC: %w", err)
	}
	return end, nil
}

func channelEnv(fd int) []string {
	return []string{channelFDVar + "=" + strconv.Itoa(fd), channelModeVar + "=json"}
}

func findChannel() (fd int, err error) {
	text := os.Getenv(channelFDVar)
	if text == "" && runtime.GOOS == "windows" && os.Getenv("NODE_CHANNEL_FD") != "" {
		return -1, fmt.Errorf("%w: Node's channel on Windows: %w", ErrNoChannel, errors.ErrUnsupported)
	}
	if text == "" {
		return -1, ErrNoChannel
	}
	fd, ok := parseChannelFD(text)
	if !ok || !isChannel(fd) {
		return -1, fmt.Errorf("evloop: %s=%q does not name %s", channelFDVar, text, channelKind)
	}
	return fd, nil
}

func parseChannelFD(text string) (fd int, ok bool) {
	n, err := strconv.ParseInt(text, 10, 32) // the kernel would cut a longer one down to another descriptor
	return int(n), err == nil && n >= firstExtraFD
}

// hideInheritedChannel keeps a channel that has not yet been taken from cmd.
func hideInheritedChannel(cmd *exec.Cmd) {
	fd, err := findChannel()
	if err != nil {
		return
	}
	keepFromChildren(fd)
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == channelFDVar || name == channelModeVar
	})
}
