package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"

	"github.com/evloop/evloop"
)

const maxMessage = 64 << 10

// handlers run on net/http's goroutines, so they touch the board only inside Call.
type handlers struct {
	loop  *evloop.Loop
	board *board
}

func routes(loop *evloop.Loop, b *board) http.Handler {
	h, mux := handlers{loop, b}, http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "GET /events\nPOST /messages\nGET /stats\n") // the client may have left
	})
	mux.HandleFunc("GET /events", h.events)
	mux.HandleFunc("POST /messages", h.publish)
	mux.HandleFunc("GET /stats", h.stats)
	return mux
}

// call runs fn on the loop and reports true, or else answers the request.
func (h handlers) call(w http.ResponseWriter, r *http.Request, fn func()) bool {
	err := h.loop.Call(r.Context(), fn)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
	return err == nil
}

func (h handlers) stats(w http.ResponseWriter, r *http.Request) {
	var now stats
	if h.call(w, r, func() { now = h.board.stats() }) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(now) // the client may have left
	}
}

func (h handlers) publish(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if h.call(w, r, func() { h.board.publish(string(text)) }) {
		w.WriteHeader(http.StatusNoContent)
	}
}

func (h handlers) events(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodHead {
		w.Header().Set("Content-Type", "text/event-stream")
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	var adoptErr error
	err = h.loop.Call(context.Background(), func() {
		var s *evloop.Stream
		// A subscriber has nothing more to say, so what net/http read ahead is not passed on.
		if s, adoptErr = h.loop.Adopt(conn, nil); adoptErr == nil {
			h.board.subscribe(s)
		}
	})
	if err := cmp.Or(err, adoptErr); err != nil {
		log.Print("turning a subscriber away: ", err)
		_ = conn.Close() // nothing was written
	}
}
