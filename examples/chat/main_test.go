package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws"
	"github.com/evloop/evloop/examples/internal/exampletest"
	"github.com/evloop/evloop/internal/testos"
)

func TestMain(m *testing.M) {
	exampletest.Main(main)
	m.Run()
}

// clients is a server, and a loop for its members.
type clients struct {
	t    *testing.T
	loop *evloop.Loop
	addr string
}

type member struct {
	*evws.Conn
	events []event
	said   []string
	err    error // of the dial, or the close
}

func start(t *testing.T) *clients {
	testos.NeedUnix(t, "an interrupt")
	addr := exampletest.Start(t, "-loops", "3")
	loop, err := evloop.New(nil)
	exampletest.Must(t, err)
	t.Cleanup(func() { _ = loop.Close() })
	return &clients{t, loop, addr}
}

func (c *clients) runUntil(done func() bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), exampletest.Patience)
	defer cancel()
	hook := c.loop.NewPrepare(func() {
		if done() {
			c.loop.Stop()
		}
	})
	defer hook.Close()
	exampletest.Must(c.t, c.loop.Run(ctx))
}

func (c *clients) join(query string, header http.Header) *member {
	m := new(member)
	evws.Dial(c.t.Context(), c.loop, "ws://"+c.addr+"/socket?"+query, &evws.Options{Header: header}, func(conn *evws.Conn, err error) {
		if m.Conn, m.err = conn, err; err != nil {
			return
		}
		conn.OnClose(func(err error) { m.err = err })
		conn.OnMessage(func(_ evws.Kind, p []byte) {
			var e event
			exampletest.Must(c.t, json.Unmarshal(p, &e))
			if m.events = append(m.events, e); e.Kind == "said" {
				m.said = append(m.said, e.Name+" "+e.Text)
			}
		})
	})
	c.runUntil(func() bool { return len(m.events) > 0 || m.err != nil })
	return m
}

func TestARoomSpansTheLoopsAndHasOneOrder(t *testing.T) {
	const members, each = 6, 200
	c := start(t)
	outsider := c.join("room=other&name=out", nil)
	var room []*member
	for i := range members {
		room = append(room, c.join("name="+strconv.Itoa(i), nil))
	}
	for n := range each {
		for _, m := range room {
			exampletest.Must(t, m.Send(evws.Text, []byte(strconv.Itoa(n))))
		}
	}
	c.runUntil(func() bool {
		return !slices.ContainsFunc(room, func(m *member) bool { return len(m.said) < members*each })
	})
	next := make(map[string]int)
	for _, line := range room[0].said {
		name, n, _ := strings.Cut(line, " ")
		if n != strconv.Itoa(next[name]) {
			t.Fatalf("got %q, want %s's message %d", line, name, next[name])
		}
		next[name]++
	}
	for i, m := range room {
		if !slices.Equal(m.said, room[0].said) {
			t.Errorf("member %d saw another order", i)
		}
	}

	exampletest.Must(t, room[1].Close(evws.StatusNormal, ""))
	c.runUntil(func() bool { return slices.Contains(room[0].events, event{Kind: "left", Name: "1"}) })
	exampletest.Must(t, outsider.Send(evws.Text, []byte("alone")))
	c.runUntil(func() bool { return len(outsider.said) > 0 })
	if want := []event{{"joined", "out", ""}, {"said", "out", "alone"}}; !slices.Equal(outsider.events, want) {
		t.Errorf("the other room saw %v", outsider.events)
	}
}

func TestBadRequestsAndMessagesAreRefused(t *testing.T) {
	c := start(t)
	for status, m := range map[int]*member{
		http.StatusBadRequest: c.join("name="+strings.Repeat("x", maxName+1), nil),
		http.StatusForbidden:  c.join("", http.Header{"Origin": {"http://other.example"}}),
	} {
		if refused, ok := errors.AsType[*evws.HandshakeError](m.err); !ok || refused.StatusCode != status {
			t.Errorf("got %v, want status %d", m.err, status)
		}
	}
	for code, send := range map[int]func(*member) error{
		evws.StatusUnsupportedData: func(m *member) error { return m.Send(evws.Binary, []byte{1}) },
		evws.StatusTooBig:          func(m *member) error { return m.Send(evws.Text, make([]byte, maxMessage+1)) },
	} {
		m := c.join("", nil)
		exampletest.Must(t, send(m))
		c.runUntil(func() bool { return m.err != nil })
		if got, _ := m.CloseStatus(); got != code {
			t.Errorf("closed with %v, want code %d", m.err, code)
		}
	}
}
