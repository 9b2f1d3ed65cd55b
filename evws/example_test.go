package evws_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evws"
)

// An echo server and its client, on one loop.
func Example() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	echo := evws.Handler(loop, nil, func(c *evws.Conn, _ *http.Request) {
		c.OnMessage(func(kind evws.Kind, p []byte) { _ = c.Send(kind, p) })
	})
	ln, err := loop.Listen("tcp", "127.0.0.1:0", evhttp.NewServer(loop, echo, nil).Accept)
	if err != nil {
		log.Fatal(err)
	}

	evws.Dial(context.Background(), loop, "ws://"+ln.Addr().String(), nil, func(c *evws.Conn, err error) {
		if err != nil {
			log.Fatal(err)
		}
		c.OnMessage(func(kind evws.Kind, p []byte) {
			fmt.Printf("%v: %s\n", kind, p)
			_ = c.Close(evws.StatusNormal, "")
		})
		c.OnClose(func(err error) {
			fmt.Println("closed:", err)
			ln.Close()
		})
		_ = c.Send(evws.Text, []byte("hello"))
	})
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// text: hello
	// closed: <nil>
}

// One message for every subscriber, and then a shutdown.
func ExamplePrepare() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	var subscribers []*evws.Conn
	news := evws.Handler(loop, nil, func(c *evws.Conn, _ *http.Request) {
		subscribers = append(subscribers, c)
		if len(subscribers) < 2 {
			return
		}
		message, err := evws.Prepare(evws.Text, []byte("everyone is here"))
		if err != nil {
			log.Fatal(err)
		}
		for _, c := range subscribers {
			_ = c.SendPrepared(message) // it fails only for one that is closing
		}
		loop.Shutdown(10 * time.Second)
	})
	ln, err := loop.Listen("tcp", "127.0.0.1:0", evhttp.NewServer(loop, news, nil).Accept)
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		evws.Dial(context.Background(), loop, "ws://"+ln.Addr().String(), nil, func(c *evws.Conn, err error) {
			if err != nil {
				log.Fatal(err)
			}
			c.OnMessage(func(_ evws.Kind, p []byte) { fmt.Printf("%s\n", p) })
			c.OnClose(func(err error) {
				if status, ok := errors.AsType[*evws.CloseError](err); ok {
					fmt.Println("closed with", status.Code)
				}
			})
		})
	}
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// everyone is here
	// everyone is here
	// closed with 1001
	// closed with 1001
}
