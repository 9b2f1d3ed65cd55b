package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSubscribersGetEveryMessageUpToTheShutdown(t *testing.T) {
	defer goleak.VerifyNone(t)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	ended := make(chan error, 1)
	go func() { ended <- serve(ctx, ln) }()

	const patience = 30 * time.Second
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: patience}}
	do := func(method, path string, body io.Reader, want int) io.ReadCloser {
		t.Helper()
		req, err := http.NewRequest(method, "http://"+ln.Addr().String()+path, body)
		must(t, err)
		if body != nil {
			req.Header.Set("Expect", "100-continue") // so the body is read only once its handler runs
		}
		resp, err := client.Do(req)
		must(t, err)
		if resp.StatusCode != want {
			t.Errorf("%s %s: %s, want %d", method, path, resp.Status, want)
		}
		return resp.Body
	}
	current := func() (now stats) {
		body := do("GET", "/stats", nil, http.StatusOK)
		defer body.Close()
		must(t, json.NewDecoder(body).Decode(&now))
		return now
	}

	staying, leaving := do("GET", "/events", nil, http.StatusOK), do("GET", "/events", nil, http.StatusOK)
	defer staying.Close()
	do("HEAD", "/events", nil, http.StatusOK).Close()
	do("POST", "/messages", strings.NewReader("one\r\n\revent: forged"), http.StatusNoContent).Close()
	do("POST", "/messages", strings.NewReader(strings.Repeat("x", maxMessage+1)), http.StatusRequestEntityTooLarge).Close()
	if got := current(); got != (stats{Subscribers: 2, Messages: 1}) {
		t.Errorf("got %+v", got)
	}
	leaving.Close()
	for began := time.Now(); current().Subscribers != 1; {
		if time.Since(began) > patience {
			t.Fatal("a subscriber that left is still counted")
		}
	}

	// This message's handler is running when the shutdown begins, and calls the loop after that.
	body, rest := io.Pipe()
	go func() {
		defer rest.Close()
		_, _ = io.WriteString(rest, "two") // a loss shows in the events
		shutDown()
		for {
			conn, err := net.Dial("tcp", ln.Addr().String())
			if err != nil {
				return
			}
			conn.Close()
		}
	}()
	do("POST", "/messages", body, http.StatusNoContent).Close()

	want := "id: 1\ndata: one\ndata: \ndata: event: forged\n\nid: 2\ndata: two\n\n" + goodbye
	if got, err := io.ReadAll(staying); err != nil || string(got) != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
	must(t, <-ended)
}
