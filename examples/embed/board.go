package main

import (
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/evloop/evloop"
)

const (
	eventsHeader = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\nConnection: close\r\n\r\n"
	goodbye      = "event: goodbye\ndata: the server is shutting down\n\n"
	heartbeat    = 15 * time.Second // keeps proxies from closing a quiet connection
)

// asData gives each line a field of its own, so that no message can forge an event.
var asData = strings.NewReplacer("\r\n", "\ndata: ", "\r", "\ndata: ", "\n", "\ndata: ")

// board is the loop's state.
type board struct {
	subscribers map[*evloop.Stream]struct{}
	messages    int
	closed      bool
}

type stats struct {
	Subscribers int `json:"subscribers"`
	Messages    int `json:"messages"`
}

func newBoard(loop *evloop.Loop) *board {
	b := &board{subscribers: make(map[*evloop.Stream]struct{})}
	loop.Every(heartbeat, func() { b.broadcast([]byte(":\n\n")) })
	loop.OnShutdown(func() {
		b.closed = true
		for s := range b.subscribers {
			dismiss(s)
		}
	})
	return b
}

func (b *board) stats() stats { return stats{len(b.subscribers), b.messages} }

func (b *board) subscribe(s *evloop.Stream) {
	b.subscribers[s] = struct{}{}
	s.OnClose(func(err error) {
		delete(b.subscribers, s)
		if err != nil {
			log.Printf("lost subscriber %v: %v", s.RemoteAddr(), err)
		}
	})
	s.OnData(func(p []byte) int { return len(p) }) // reading is how to notice that it left
	send(s, []byte(eventsHeader))
	if b.closed {
		dismiss(s)
	}
}

func (b *board) publish(text string) {
	b.messages++
	b.broadcast(formatEvent(b.messages, text))
}

func formatEvent(id int, text string) []byte {
	return fmt.Appendf(nil, "id: %d\ndata: %s\n\n", id, asData.Replace(text))
}

func (b *board) broadcast(event []byte) {
	for s := range b.subscribers {
		send(s, event)
	}
}

// send never waits, so a slow subscriber delays no other. A failure goes to OnClose.
func send(s *evloop.Stream, p []byte) { _, _ = s.Write(p) }

func dismiss(s *evloop.Stream) {
	send(s, []byte(goodbye))
	_ = s.Close() // it may be closing already
}
