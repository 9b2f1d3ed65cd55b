// Chat is a chat server whose rooms span every core.
//
//	go run ./examples/chat
//
// Open the address that it prints in two browser windows. Each core has a loop, which
// serves the page with evhttp and holds its share of the WebSockets with evws. Ctrl-C
// tells every member that the server is going away.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

const (
	maxLoops = 1024
	grace    = 5 * time.Second
)

//go:embed page.html
var page string

func main() {
	log.SetFlags(0)
	log.SetPrefix("chat: ")
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	loops := flag.Int("loops", runtime.GOMAXPROCS(0), "`number` of loops")
	flag.Parse()
	if flag.NArg() > 0 || *loops < 1 || *loops > maxLoops {
		log.Printf("there are no arguments, and -loops must be from 1 to %d", maxLoops)
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*addr, *loops); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, loops int) error {
	group, err := evloop.NewGroup(&evloop.GroupOptions{Loops: loops})
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { group.Shutdown(grace) })

	rooms := &hub{group: group}
	var announce sync.Once
	err = group.Start(func(loop *evloop.Loop, _ int) error {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /{$}", servePage)
		mux.Handle("GET /socket", rooms.handler(loop))
		ln, err := loop.Listen("tcp", addr, evhttp.NewServer(loop, mux, nil).Accept)
		if err == nil {
			announce.Do(func() { fmt.Println("listening on", ln.Addr()) })
		}
		return err
	})
	if err != nil {
		return err
	}
	return group.Wait()
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, page) // it fails only if the client has left
}
