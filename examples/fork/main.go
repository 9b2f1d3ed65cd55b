// Fork hands a long computation to a child process, while a timer shows that the
// parent's loop stays free.
//
//	go run ./examples/fork -n 40
//	go run ./examples/fork -n 30 -- node -e "process.once('message', m => process.send(m.n * 2))"
//
// It starts the command, by default itself, sends {"n":N}, prints the first reply and
// exits when the child does. The timer writes to standard error.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/evloop/evloop"
)

// maxN is about a minute's work, as each step takes 1.6 times as long as the last.
const maxN = 50

type request struct {
	N int `json:"n"`
}

type reply struct {
	N      int   `json:"n"`
	Result int64 `json:"result"`
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("fork: ")
	n := flag.Int("n", 30, "the number to send")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: fork [-n number] [-- command args]")
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(*n, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(n int, command []string) error {
	loop, err := evloop.New(nil)
	if err != nil {
		return err
	}
	defer loop.Close()

	parent, err := loop.ParentIPC()
	switch {
	case err == nil:
		return serve(loop, parent)
	case errors.Is(err, evloop.ErrNoParentIPC):
		return ask(loop, n, command)
	}
	return err
}

// ask is the parent's side.
func ask(loop *evloop.Loop, n int, command []string) error {
	if len(command) == 0 {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		command = []string{self}
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	child, err := loop.Fork(cmd, 0)
	if err != nil {
		return err
	}
	if err := child.IPC.Send(request{n}); err != nil {
		return err
	}

	start := loop.Now()
	ticker := loop.Every(100*time.Millisecond, func() {
		log.Printf("the loop is free after %v", loop.Now().Sub(start).Round(time.Millisecond))
	})
	replied := false
	child.IPC.OnMessage(func(message json.RawMessage) {
		if !replied {
			replied = true
			fmt.Printf("%s\n", message)
			// A child that goes on listening exits only when its parent disconnects.
			loop.AfterFunc(time.Second, func() { child.IPC.Close() }).Unref()
		}
	})
	var channelErr, childErr error
	child.IPC.OnClose(func(err error) { channelErr = err })
	child.OnClose(func(err error) {
		childErr = err
		ticker.Stop()
	})

	switch err := loop.Run(context.Background()); {
	case err != nil:
		return err
	case !replied:
		return errors.Join(fmt.Errorf("the child ended without a reply: %v", child.State()), channelErr)
	case childErr != nil:
		return fmt.Errorf("the child failed: %w", childErr)
	}
	return nil
}

// serve is the child's side. It answers once.
func serve(loop *evloop.Loop, parent *evloop.IPC) error {
	var failure error
	parent.OnMessage(func(message json.RawMessage) {
		failure = answer(parent, message)
		parent.Close()
	})
	parent.OnClose(func(err error) { failure = errors.Join(failure, err) })
	if err := loop.Run(context.Background()); err != nil {
		return err
	}
	return failure
}

func answer(parent *evloop.IPC, message json.RawMessage) error {
	var r request
	if err := json.Unmarshal(message, &r); err != nil {
		return err
	}
	if r.N < 0 || r.N > maxN {
		return fmt.Errorf("n is %d, and must be from 0 to %d", r.N, maxN)
	}
	return parent.Send(reply{r.N, fibonacci(r.N)})
}

// fibonacci is slow on purpose.
func fibonacci(n int) int64 {
	if n < 2 {
		return int64(n)
	}
	return fibonacci(n-1) + fibonacci(n-2)
}
