package main

import (
	"bufio"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

const (
	redisKey       = "key:__rand_int__" // the one key that redis-benchmark uses
	redisValueSize = 64
)

// underRedisBenchmark samples a Redis-protocol server. The job's name is the command to send.
func underRedisBenchmark(ctx context.Context, t *trial) (sample, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	addr := net.JoinHostPort("127.0.0.1", port)
	args := []string{"-addr", addr}
	if t.program == "redis-server" {
		args = []string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "no", "--loglevel", "warning"}
	}
	server, err := t.start(ctx, serverCore, t.program, args...)
	if err != nil {
		return nil, err
	}
	defer server.stop()
	conn, err := dialWhenUp(ctx, addr)
	if err != nil {
		return nil, errors.Join(err, server.complaint())
	}
	defer conn.Close()

	// GET needs a value to find. SET starts from a short one, which it must have replaced by the end.
	command, value := t.args[0], "short"
	if command == "GET" {
		value = strings.Repeat("v", redisValueSize)
	}
	if err := redisCall(conn, "+OK", "SET", redisKey, value); err != nil {
		return nil, err
	}
	s, err := metered(server, func() (sample, error) { return redisBenchmark(ctx, t, port) })
	if err != nil {
		return nil, err
	}
	return s, redisCall(conn, fmt.Sprint("$", redisValueSize), "GET", redisKey)
}

// redisBenchmark runs the tool, which fails on any error reply, and reads its report.
func redisBenchmark(ctx context.Context, t *trial, port string) (sample, error) {
	load, err := t.start(ctx, loadCore, "redis-benchmark", "-h", "127.0.0.1", "-p", port, "--csv",
		"-t", t.args[0], "-n", t.param("requests"), "-P", t.param("depth"), "-d", strconv.Itoa(redisValueSize))
	if err != nil {
		return nil, err
	}
	defer load.stop()
	records, readErr := csv.NewReader(load.stdout).ReadAll()
	if err := errors.Join(load.wait(), readErr); err != nil {
		return nil, err
	}
	if len(records) != 2 || len(records[1]) < 7 {
		return nil, fmt.Errorf("redis-benchmark printed %q, want a heading and one test", records)
	}
	s, err := parseSample([]string{"ops=" + t.param("requests"), "rate=" + records[1][1], "p99=" + records[1][6]})
	if err != nil {
		return nil, err
	}
	ns := 1e9 / s["rate"]
	cpu := load.cmd.ProcessState.UserTime() + load.cmd.ProcessState.SystemTime()
	return sample{"ops": s["ops"], "ns": ns, "p99": s["p99"] * 1e6, "busy": min(1, float64(cpu)/(ns*s["ops"]))}, nil
}

// redisCall sends one command and checks the first line of the reply.
func redisCall(conn net.Conn, want string, words ...string) error {
	request := fmt.Appendf(nil, "*%d\r\n", len(words))
	for _, w := range words {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(w), w)
	}
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if _, err := conn.Write(request); err != nil {
		return err
	}
	got, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && got != want+"\r\n" {
		err = fmt.Errorf("%s: reply begins %q, want %q", words[0], got, want)
	}
	return err
}

// freePort finds a loopback port for a server that cannot choose its own and tell us.
func freePort() (string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(ln.Addr().String())
	return port, errors.Join(err, ln.Close())
}

// dialWhenUp connects to a server that has just been started.
func dialWhenUp(ctx context.Context, addr string) (net.Conn, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}
