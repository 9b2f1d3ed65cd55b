package main

import (
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

// grace is how long a command may take to end before it is killed.
const grace = 2 * time.Second

// runner keeps at most one run of the command going.
type runner struct {
	loop   *evloop.Loop
	argv   []string
	stdout *os.File

	child    *evloop.Process // the run in progress, if any
	killer   *evloop.Timer   // set once that run has been asked to end
	again    bool
	quitting bool
}

func (r *runner) restart() {
	r.again = true
	r.advance()
}

func (r *runner) quit() {
	r.quitting = true
	r.advance()
}

func (r *runner) advance() {
	switch {
	case !r.again && !r.quitting:
	case r.child != nil:
		r.stop()
	case r.quitting:
		r.loop.Stop()
	default:
		r.again = false
		r.start()
	}
}

func (r *runner) start() {
	cmd := exec.Command(r.argv[0], r.argv[1:]...)
	cmd.Stdout, cmd.Stderr = r.stdout, os.Stderr
	// In a group of its own, the command can be stopped together with what it started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var err error
	if r.child, err = r.loop.Spawn(cmd, 0); err != nil {
		log.Print(err)
		return
	}
	r.child.OnClose(r.ended)
}

func (r *runner) stop() {
	if r.killer == nil {
		_ = r.child.Kill(syscall.SIGTERM) // it fails if the child has just exited
		r.killer = r.loop.AfterFunc(grace, func() { r.child.Close() })
	}
}

func (r *runner) ended(err error) {
	if r.killer != nil {
		r.killer.Stop()
	} else if err != nil {
		log.Print(err)
	}
	r.child, r.killer = nil, nil
	r.advance()
}
