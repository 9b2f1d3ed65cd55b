package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evws"
)

// Limits, in bytes.
const (
	maxName    = 100 // of a member or a room
	maxMessage = 4 << 10
	maxBacklog = 1 << 20 // a member who falls further behind is dropped
)

// hub joins the loops. Each keeps its own members, so only the order of events is shared.
type hub struct {
	group *evloop.Group
	order sync.Mutex // held while an event is posted, so that all members see the same order
}

// rooms is one loop's members, by the name of their room.
type rooms map[string]map[*evws.Conn]struct{}

// An event is what the page gets.
type event struct {
	Kind string `json:"kind"` // "joined", "said" or "left"
	Name string `json:"name"`
	Text string `json:"text,omitempty"`
}

// handler takes a request such as /socket?room=lobby&name=Ann to a member on loop.
func (h *hub) handler(loop *evloop.Loop) http.Handler {
	upgrade := evws.Handler(loop, &evws.Options{MaxMessage: maxMessage, MaxBacklog: maxBacklog}, h.join)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if room, name := names(r); len(room) > maxName || len(name) > maxName {
			http.Error(w, fmt.Sprintf("a name is at most %d bytes", maxName), http.StatusBadRequest)
			return
		}
		upgrade.ServeHTTP(w, r)
	})
}

func names(r *http.Request) (room, name string) {
	query := r.URL.Query()
	return cmp.Or(query.Get("room"), "lobby"), cmp.Or(query.Get("name"), "guest")
}

func (h *hub) join(c *evws.Conn, r *http.Request) {
	room, name := names(r)
	here := roomsOf(c.Loop())
	if here[room] == nil {
		here[room] = make(map[*evws.Conn]struct{})
	}
	here[room][c] = struct{}{}
	h.broadcast(room, event{Kind: "joined", Name: name}, func() {})

	resume := c.Resume
	c.OnMessage(func(kind evws.Kind, p []byte) {
		if kind != evws.Text {
			_ = c.Close(evws.StatusUnsupportedData, "only text") // it fails only if closing already
			return
		}
		// With one message of each member on its way, a flood cannot fill the loops' queues.
		c.Pause()
		h.broadcast(room, event{Kind: "said", Name: name, Text: string(p)}, func() { post(c.Loop(), resume) })
	})
	c.OnClose(func(error) {
		delete(here[room], c)
		if len(here[room]) == 0 {
			delete(here, room)
		}
		h.broadcast(room, event{Kind: "left", Name: name}, func() {})
	})
}

func roomsOf(loop *evloop.Loop) rooms {
	here := evloop.Local[rooms](loop)
	if *here == nil {
		*here = make(rooms)
	}
	return *here
}

// broadcast frames e once, and has each loop send it to its members of the room. The last
// to finish calls done.
func (h *hub) broadcast(room string, e event, done func()) {
	text, _ := json.Marshal(e)                  // strings always encode,
	message, _ := evws.Prepare(evws.Text, text) // and always as UTF-8
	var left atomic.Int32
	left.Store(int32(h.group.Len()))
	finished := func() {
		if n := left.Add(-1); n == 0 {
			done()
		}
	}

	h.order.Lock()
	defer h.order.Unlock()
	for id := range h.group.Len() {
		loop := h.group.Loop(id)
		posted := post(loop, func() {
			defer finished()
			for member := range roomsOf(loop)[room] {
				_ = member.SendPrepared(message) // a failure closes that member
			}
		})
		if !posted {
			finished()
		}
	}
}

// post reports whether loop will run fn. One that has closed has no members to miss it.
func post(loop *evloop.Loop, fn func()) bool {
	err := loop.Post(fn)
	if err != nil && !errors.Is(err, evloop.ErrClosed) {
		log.Print("an event was lost: ", err)
	}
	return err == nil
}
