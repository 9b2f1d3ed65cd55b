package work

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"
)

const (
	// Hello is the small reply of the workload "web".
	Hello = "Hello, World!"
	// LargeReply is the size of its large one.
	LargeReply = 1 << 20
)

// Site returns the handlers of the workload "web".
func Site() http.Handler {
	hello := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, Hello) // the load generator sees what is missing
	}
	var large []byte
	if String("route") == "large" {
		large = Fill(LargeReply)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", hello)
	mux.HandleFunc("/sleep", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Millisecond)
		hello(w, r)
	})
	mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(large)))
		_, _ = w.Write(large)
	})
	mux.HandleFunc("/json", serveJSON)
	return mux
}

func serveJSON(w http.ResponseWriter, r *http.Request) {
	var note struct {
		ID   int    `json:"id"`
		Text string `json:"text"`
	}
	if err := json.NewDecoder(r.Body).Decode(&note); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(struct {
		ID     int `json:"id"`
		Length int `json:"length"`
	}{note.ID, len(note.Text)})
}
