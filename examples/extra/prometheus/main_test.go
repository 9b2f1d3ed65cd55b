package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func scrape(t *testing.T, server string) string {
	t.Helper()
	response, err := http.Get(server + "/metrics")
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", response.Status, body)
	}
	return string(body)
}

func TestExportsThePoolsWaitsUntilStopped(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, ln) }()

	waited := regexp.MustCompile(`evloop_pool_wait_seconds_count\{kind="blocking"\} [1-9]`)
	for !waited.MatchString(scrape(t, "http://"+ln.Addr().String())) {
		time.Sleep(20 * time.Millisecond)
	}
	stop()
	check(t, <-ended)
}

func TestAnswersWhileTheLoopIsStuck(t *testing.T) {
	loop, err := evloop.New(nil)
	check(t, err)
	defer loop.Close()
	server := httptest.NewServer(metricsHandler(loop))
	defer server.Close()

	var metrics string
	loop.AfterFunc(time.Hour, func() {}).Unref()
	check(t, loop.Post(func() { metrics = scrape(t, server.URL) }))
	check(t, loop.Post(func() {}))
	check(t, loop.Run(t.Context()))
	for _, want := range []string{"evloop_ticks_total 1", `evloop_handles{kind="timer"} 1`, `evloop_queue_length{queue="posts"} 1`} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("no %s in\n%s", want, metrics)
		}
	}
}
