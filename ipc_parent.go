package evloop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop/internal/sys"
)

// ErrNoParentIPC reports that the process was not started with a message channel, or
// that it has been taken.
var ErrNoParentIPC = errors.New("evloop: no message channel to a parent")

// The variables by which a parent tells its child of the channel.
const (
	channelFDVar   = "NODE_CHANNEL_FD"
	channelModeVar = "NODE_CHANNEL_SERIALIZATION_MODE"
)

func channelEnv(fd int) []string {
	return []string{channelFDVar + "=" + strconv.Itoa(fd), channelModeVar + "=json"}
}

// ParentIPC takes the channel to the parent that started this process with [Loop.Fork]
// or Node's child_process.fork, or returns [ErrNoParentIPC]. Call it once, early: it
// also keeps the channel's descriptor and variables from passing to further children.
func (l *Loop) ParentIPC() (*IPC, error) {
	if !l.isOpen() {
		return nil, ErrClosed
	}
	fd, err := inheritedChannel()
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	if mode := os.Getenv(channelModeVar); mode != "" && mode != "json" {
		return nil, fmt.Errorf("evloop: the parent's channel has serialization %q, and only json is supported", mode)
	}
	if err := errors.Join(unix.SetNonblock(fd, true), os.Unsetenv(channelFDVar), os.Unsetenv(channelModeVar)); err != nil {
		return nil, fmt.Errorf("evloop: ParentIPC: %w", err)
	}
	return l.newIPC(fd), nil
}

func inheritedChannel() (fd int, err error) {
	text := os.Getenv(channelFDVar)
	if text == "" {
		return -1, ErrNoParentIPC
	}
	fd, ok := parseChannelFD(text)
	if !ok || !sys.IsUnixStream(fd) {
		return -1, fmt.Errorf("evloop: %s=%q does not name a Unix stream socket above descriptor 2", channelFDVar, text)
	}
	return fd, nil
}

func parseChannelFD(text string) (fd int, ok bool) {
	n, err := strconv.ParseInt(text, 10, 32) // the kernel would cut a longer one down to another descriptor
	return int(n), err == nil && n > int64(unix.Stderr)
}

// hideParentIPC keeps a channel that ParentIPC has not yet taken from cmd.
func hideParentIPC(cmd *exec.Cmd) {
	fd, err := inheritedChannel()
	if err != nil {
		return
	}
	unix.CloseOnExec(fd)
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == channelFDVar || name == channelModeVar
	})
}
