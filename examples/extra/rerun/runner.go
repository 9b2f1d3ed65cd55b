package main

import (
	"context"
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

	group    int           // the process group of the run in progress, or 0
	killer   *evloop.Timer // set once that run has been asked to end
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
	case r.group != 0:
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
	if err := cmd.Start(); err != nil {
		log.Print(err)
		return
	}
	r.group = cmd.Process.Pid
	evloop.Submit(context.Background(), r.loop, func(context.Context) (struct{}, error) {
		return struct{}{}, cmd.Wait()
	}, func(_ struct{}, err error) { r.ended(err) })
}

func (r *runner) stop() {
	if r.killer == nil {
		r.signal(syscall.SIGTERM)
		r.killer = r.loop.AfterFunc(grace, func() { r.signal(syscall.SIGKILL) })
	}
}

func (r *runner) signal(sig syscall.Signal) {
	_ = syscall.Kill(-r.group, sig) // it fails if all have just ended
}

func (r *runner) ended(err error) {
	if r.killer != nil {
		r.killer.Stop()
	} else if err != nil {
		log.Print(err)
	}
	r.group, r.killer = 0, nil
	r.advance()
}
