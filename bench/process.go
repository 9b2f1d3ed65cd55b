package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// patience bounds a wait for something that should be immediate.
	patience = 5 * time.Second
	// overtime is how long a process may outlast its sample before it counts as hung.
	overtime = time.Minute
)

// A core says where a process runs.
type core int

const (
	anyCore core = iota - 1
	serverCore
	loadCore
)

// A process is a running program that reports in lines of the form "word key=number ...".
type process struct {
	name   string
	cmd    *exec.Cmd
	ctx    context.Context
	cancel context.CancelFunc
	stdin  io.Writer
	stdout *bufio.Reader
	stderr strings.Builder
	waited bool
	err    error
}

// start runs a program, building it first if need be. The caller must stop it.
func (t *trial) start(ctx context.Context, on core, program string, args ...string) (*process, error) {
	command := t.tools.command
	if program == t.program && t.on(earlier) {
		command = t.tools.earlierCommand
	}
	argv, err := command(ctx, program)
	if err != nil {
		return nil, err
	}
	if on != anyCore && !t.on("unpinned") {
		if len(t.tools.cores) < 2 {
			return nil, errors.New("a server and its load need a core each")
		}
		argv = slices.Concat([]string{"taskset", "-c", strconv.Itoa(t.tools.cores[on])}, argv)
	}
	p := &process{name: program}
	p.ctx, p.cancel = context.WithTimeout(ctx, 2*t.length+overtime)
	p.cmd = exec.CommandContext(p.ctx, argv[0], slices.Concat(argv[1:], args)...)
	p.cmd.Env = append(os.Environ(), "UV_THREADPOOL_SIZE=4")
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = diesWithUs()
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = patience
	stdin, inErr := p.cmd.StdinPipe()
	stdout, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, p.cmd.Start()); err != nil {
		p.cancel()
		return nil, err
	}
	p.stdin, p.stdout = stdin, bufio.NewReader(stdout)
	return p, nil
}

// expect reads the next line, which must begin with word, and returns its values.
func (p *process) expect(word string) (sample, error) {
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s ended before it said %q", p.name, word), p.wait())
	}
	fields := strings.Fields(line)
	if len(fields) == 0 || fields[0] != word {
		return nil, fmt.Errorf("%s said %q, want %q", p.name, line, word)
	}
	return parseSample(fields[1:])
}

// wait waits for the process to end by itself, and says why if it failed.
func (p *process) wait() error {
	if !p.waited {
		p.waited = true
		if err := p.cmd.Wait(); err != nil {
			if p.ctx.Err() != nil {
				err = p.ctx.Err()
			}
			p.err = fmt.Errorf("%s: %w\n%s", p.name, err, strings.TrimSpace(p.stderr.String()))
		}
	}
	return p.err
}

// stop ends the process if it is still running.
func (p *process) stop() {
	p.cancel()
	_ = p.wait() // it was told to end, so its status says nothing
}

// complaint stops a server whose client failed and returns what it wrote to standard error, if anything.
func (p *process) complaint() error {
	p.stop()
	if p.stderr.Len() == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", p.name, strings.TrimSpace(p.stderr.String()))
}
