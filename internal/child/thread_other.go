//go:build !linux

package child

import "os/exec"

// startCommand is cmd.Start. Only Linux ties a child to the thread that started it.
func startCommand(cmd *exec.Cmd) (release func(), err error) { return func() {}, cmd.Start() }
