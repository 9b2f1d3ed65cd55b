package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/evloop/evloop/bench/internal/work"
)

// underWrk samples an HTTP server, which shares every core with wrk. With warm=1 a second of load
// comes first, for Node's optimiser.
func underWrk(ctx context.Context, t *trial) (sample, error) {
	args := t.args
	if t.program == "cluster" {
		args = []string{"-addr", work.Loopback, "-workers", t.param("workers"), fmt.Sprint("-processes=", t.on("processes"))}
	}
	server, err := t.start(ctx, anyCore, t.program, args...)
	if err != nil {
		return nil, err
	}
	defer server.stop()
	url, err := greeterURL(server)
	if err == nil && t.on("warm") {
		_, err = wrk(ctx, t, anyCore, time.Second, url)
	}
	var s sample
	if err == nil {
		s, err = wrk(ctx, t, anyCore, t.length, url)
	}
	if err != nil {
		return nil, errors.Join(err, server.complaint())
	}
	return s, nil
}

// greeterURL waits for the server and checks its reply, since wrk looks only at the status.
func greeterURL(server *process) (string, error) {
	line, err := server.stdout.ReadString('\n')
	if err != nil {
		return "", err
	}
	// The example says "listening on HOST:PORT", and the contenders "listening port=PORT".
	url := "http://127.0.0.1:" + strings.TrimSpace(line[strings.LastIndexAny(line, ":=")+1:]) + "/"
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && !strings.HasPrefix(string(body), "Hello from worker") {
		err = fmt.Errorf("the server replied %q, want a greeting", body)
	}
	return url, err
}

// wrk runs for length, rounded up to the whole seconds that the tool takes. The target is a
// URL, and then any arguments for the script.
func wrk(ctx context.Context, t *trial, on core, length time.Duration, target ...string) (sample, error) {
	seconds := int((length + time.Second - 1) / time.Second)
	args := []string{"-t1", "-c" + t.param("conns"), fmt.Sprint("-d", seconds), "-s", "load/wrk.lua"}
	load, err := t.start(ctx, on, "wrk", append(args, target...)...)
	if err != nil {
		return nil, err
	}
	defer load.stop()
	report, readErr := io.ReadAll(load.stdout)
	if err := errors.Join(load.wait(), readErr); err != nil {
		return nil, err
	}
	_, result, _ := strings.Cut(string(report), "\nresult ")
	s, err := parseSample(strings.Fields(result))
	if err != nil || s["ops"] == 0 || s["errors"] > 0 {
		return nil, fmt.Errorf("requests failed:\n%s", report)
	}
	return s, nil
}
