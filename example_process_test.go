//go:build unix

package evloop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/evloop/evloop"
)

func ExampleProcess() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	child, err := loop.Spawn(exec.Command("sort"), evloop.PipeStdin|evloop.PipeStdout)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprint(child.Stdin, "pear\napple\n")
	child.Stdin.Close()
	child.Stdout.OnData(func(p []byte) int {
		line, _, found := bytes.Cut(p, []byte("\n"))
		if !found {
			return 0
		}
		fmt.Printf("line: %s\n", line)
		return len(line) + 1
	})
	child.OnClose(func(err error) { fmt.Println(child.State(), err) })

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// line: apple
	// line: pear
	// exit status 0 <nil>
}

func ExamplePipes() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	// echo quiet | tr a-z A-Z
	echo, err := loop.Spawn(exec.Command("echo", "quiet"), evloop.PipeStdout)
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command("tr", "a-z", "A-Z")
	cmd.Stdout = os.Stdout
	tr, err := loop.Spawn(cmd, evloop.PipeStdin)
	if err != nil {
		log.Fatal(err)
	}
	echo.Stdout.PipeTo(context.Background(), tr.Stdin, nil)

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: QUIET
}

func ExampleIPC() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	// The format is simple enough for a shell to speak.
	script := `read -r message <&3; echo "{\"got\":$message}" >&3`
	child, err := loop.Fork(exec.Command("sh", "-c", script), 0)
	if err != nil {
		log.Fatal(err)
	}
	child.IPC.OnMessage(func(message json.RawMessage) { fmt.Printf("%s\n", message) })
	if err := child.IPC.Send([]int{1, 2}); err != nil {
		log.Fatal(err)
	}

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: {"got":[1,2]}
}

// A supervisor that never accepts holds a listener of package net, and shares it.
func ExampleIPC_SendListener() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer socket.Close()

	child, err := loop.Fork(exec.Command("./worker"), 0) // it calls TakeListener, and Serve
	if err != nil {
		log.Fatal(err)
	}
	child.IPC.SendListener(context.Background(), "serve this", socket, func(err error) {
		fmt.Println("sent:", err)
	})

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// The parent reads the first line of each connection, and the child serves it.
func ExampleIPC_SendStream() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	child, err := loop.Fork(exec.Command("./worker"), 0)
	if err != nil {
		log.Fatal(err)
	}
	_, err = loop.Listen("tcp", "127.0.0.1:7000", func(s *evloop.Stream) {
		s.OnData(func(p []byte) int {
			if !bytes.Contains(p, []byte("\n")) {
				return 0
			}
			child.IPC.SendStream(context.Background(), p, s, nil) // what was read is the message
			return len(p)
		})
	})
	if err != nil {
		log.Fatal(err)
	}

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// This is the child of the example for SendStream.
func ExampleIPC_TakeStream() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	parent, err := loop.ParentIPC()
	if err != nil {
		log.Fatal(err)
	}
	parent.OnMessage(func(message json.RawMessage) {
		var read []byte
		if err := json.Unmarshal(message, &read); err != nil {
			log.Print(err)
			return
		}
		s, err := parent.TakeStream()
		if err != nil {
			log.Print(err)
			return
		}
		_ = s.Unread(read) // it fails only for a stream that is closing
		s.PipeTo(context.Background(), s, nil)
	})

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ExampleListener_File() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) { s.Close() })
	if err != nil {
		log.Fatal(err)
	}
	file, err := ln.File()
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	cmd := exec.Command("sh", "-c", "test -S /dev/fd/3 && echo the child has the socket")
	cmd.Stdout, cmd.ExtraFiles = os.Stdout, []*os.File{file}
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	// Output: the child has the socket
}

func ExampleLoop_ParentIPC() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	parent, err := loop.ParentIPC()
	if errors.Is(err, evloop.ErrNoParentIPC) {
		fmt.Println("not forked")
		return
	} else if err != nil {
		log.Fatal(err)
	}
	parent.OnMessage(func(message json.RawMessage) {
		if err := parent.Send(message); err != nil {
			log.Print(err)
		}
	})

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: not forked
}

func ExampleLoop_Stdout() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	out, err := loop.Stdout()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(out, "first, without blocking the loop")
	out.Flush(func(err error) { fmt.Println("then, once that is out:", err) })

	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// first, without blocking the loop
	// then, once that is out: <nil>
}

func ExampleSignal() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	_, err = loop.Notify(func(sig os.Signal) {
		fmt.Println("stopping on", sig)
		loop.Stop()
	}, os.Interrupt, syscall.SIGTERM)
	if err == nil {
		err = syscall.Kill(os.Getpid(), syscall.SIGTERM)
	}
	if err == nil {
		err = loop.Run(context.Background())
	}
	if err != nil {
		log.Print(err)
	}
	// Output: stopping on terminated
}
