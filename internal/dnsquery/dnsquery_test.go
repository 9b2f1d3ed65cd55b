package dnsquery

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
)

func TestStopEndsAQueryToASilentServer(t *testing.T) {
	servers := make(chan net.Conn, 16)
	q := New(t.Context(), &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		servers <- far
		return near, nil
	}})
	failed := make(chan error)
	go func() {
		_, err := q.Resolver().LookupMX(q.Context(), "silent.test.")
		failed <- err
	}()
	server := <-servers
	q.Stop()
	if <-failed == nil {
		t.Error("the query succeeded")
	}
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("its connection is still open: %v", err)
	}
}

func TestCheckNameRefusesOnlyWhatCannotBeAsked(t *testing.T) {
	for name, ok := range map[string]bool{"a.test": true, "_x._tcp.test.": true, "": false, "a b": false, "bücher.test": false} {
		if err := CheckName(name); (err == nil) != ok {
			t.Errorf("%q: %v", name, err)
		}
	}
}
