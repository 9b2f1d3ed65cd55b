package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"
)

// alone samples a program that times itself. It may use every core.
func alone(ctx context.Context, t *trial) (sample, error) {
	p, err := t.start(ctx, anyCore, t.program, t.args...)
	if err != nil {
		return nil, err
	}
	defer p.stop()
	s, err := p.expect("result")
	if err != nil {
		return nil, err
	}
	return s, p.wait()
}

// served samples a server under the load generator, on a core each unless unpinned=1. The generator
// stands still before and after the timed part, so that what the server uses in between belongs to the
// operations counted.
func served(ctx context.Context, t *trial) (sample, error) {
	server, err := t.start(ctx, serverCore, t.program, t.args...)
	if err != nil {
		return nil, err
	}
	defer server.stop()
	at, err := server.expect("listening")
	if err != nil {
		return nil, err
	}
	args := append([]string{t.args[0], "port=" + strconv.Itoa(int(at["port"]))}, t.args[1:]...)
	if pattern := t.param("load"); pattern != "" {
		args[0] = pattern
	}
	load, err := t.start(ctx, loadCore, "load", args...)
	if err != nil {
		return nil, err
	}
	defer load.stop()
	if _, err := load.expect("ready"); err != nil {
		return nil, errors.Join(err, server.complaint())
	}
	s, err := metered(server, func() (sample, error) {
		if _, err := fmt.Fprintln(load.stdin); err != nil {
			return nil, err
		}
		return load.expect("result")
	})
	// Stopping the server first spares it thousands of resets.
	server.stop()
	return s, err
}

// atHalfLoad is served with requests sent on a fixed schedule, the same for every contender: at half
// the rate that package net reaches.
func atHalfLoad(ctx context.Context, t *trial) (sample, error) {
	if t.tools.halfLoadGap == 0 {
		full, err := served(ctx, &trial{tools: t.tools, program: "stdlib", args: t.args, length: t.length})
		if err != nil {
			return nil, err
		}
		t.tools.halfLoadGap = int(2 * full["ns"])
	}
	t.args = append(t.args, "load=paced", "gap="+strconv.Itoa(t.tools.halfLoadGap))
	return served(ctx, t)
}

// metered adds to the sample that load returns what the server used meanwhile, for each operation.
func metered(server *process, load func() (sample, error)) (sample, error) {
	before, err := usage(server)
	if err != nil {
		return nil, err
	}
	s, err := load()
	if err != nil {
		return nil, errors.Join(err, server.complaint())
	}
	after, err := usage(server)
	if err != nil {
		return nil, err
	}
	for key := range after {
		s[key] = (after[key] - before[key]) / s["ops"]
	}
	return s, nil
}

// usage returns a server's running totals.
func usage(server *process) (sample, error) {
	total, err := kernelUsage(server.cmd.Process.Pid)
	if err != nil || server.name != "evloop" {
		return total, err
	}
	if err := server.cmd.Process.Signal(syscall.SIGUSR1); err != nil {
		return nil, err
	}
	heap, err := server.expect("heap")
	total["allocs"] = heap["allocs"]
	return total, err
}
