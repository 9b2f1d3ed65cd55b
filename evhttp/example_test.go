package evhttp_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

func ExampleListenAndServe() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir("public")))
	if err := evhttp.ListenAndServe(ctx, "127.0.0.1:8080", mux); err != nil {
		log.Print(err)
	}
}

func ExampleServer() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	server := evhttp.NewServer(loop, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "you asked for", r.URL.Path)
	}), nil)
	ln, err := loop.Listen("tcp", "127.0.0.1:0", server.Accept)
	if err != nil {
		log.Fatal(err)
	}

	go func() {
		defer loop.Shutdown(time.Minute)
		reply, err := http.Get("http://" + ln.Addr().String() + "/tea")
		if err != nil {
			log.Fatal(err)
		}
		defer reply.Body.Close()
		_, _ = io.Copy(os.Stdout, reply.Body)
	}()
	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output: you asked for /tea
}

// With OnLoop, handlers share the loop's state without locks.
func ExampleOptions() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	visits := map[string]int{}
	server := evhttp.NewServer(loop, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		visits[r.URL.Path]++
		fmt.Fprintln(w, visits[r.URL.Path])
	}), &evhttp.Options{OnLoop: true})
	if _, err := loop.Listen("tcp", "127.0.0.1:8080", server.Accept); err != nil {
		log.Fatal(err)
	}
	log.Print(loop.Run(context.Background()))
}

// A handler for OnLoop that sends an event each second, until the client leaves.
func ExampleTaskOf() {
	http.HandleFunc("/clock", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for t := evhttp.TaskOf(r); t.Sleep(time.Second) == nil; {
			fmt.Fprintf(w, "data: %s\n\n", t.Loop().Now().Format(time.TimeOnly))
			w.(http.Flusher).Flush()
		}
	})
}

func ExampleTakeStream() {
	http.HandleFunc("/echo", func(w http.ResponseWriter, _ *http.Request) {
		err := evhttp.TakeStream(w, func(s *evloop.Stream) {
			_, _ = io.WriteString(s, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			s.OnData(func(p []byte) int {
				_, _ = s.Write(p)
				return len(p)
			})
		})
		if err != nil {
			http.Error(w, "cannot switch protocols", http.StatusBadRequest)
		}
	})
}
