//go:build (linux || darwin) && !portable

package evloop_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/evloop/evloop"
)

func ExampleWatcher() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	r, w, err := os.Pipe()
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	go func() {
		defer w.Close()
		fmt.Fprint(w, "hello")
	}()

	var watcher *evloop.Watcher
	watcher, err = loop.Watch(int(r.Fd()), evloop.Readable, func(evloop.Events) {
		buf := make([]byte, 64)
		n, err := r.Read(buf) // ready, so one read does not block
		if err != nil {
			fmt.Println(err)
			watcher.Close()
			return
		}
		fmt.Printf("%s\n", buf[:n])
	})
	if err != nil {
		log.Fatal(err)
	}

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// hello
	// EOF
}
