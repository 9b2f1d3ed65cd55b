package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
)

// What a supervisor hands to its child, beside its own flags and the message channel.
const (
	workerVar = "EVLOOP_CLUSTER_WORKER" // the worker's number
	socketFD  = 3                       // the listening socket
)

// The messages.
const (
	readyMessage  = "ready"  // from a child that is accepting
	retireMessage = "retire" // to one that has a successor
	clientMessage = "client" // either way, with a connection that has yet to send a byte
)

// orphanGrace is how long a child goes on once its supervisor has been killed.
const orphanGrace = time.Second

// child is a worker in a process of its own. It keeps each client until that speaks, so
// that the silent ones, such as a browser's spare connections, can move to its successor.
type child struct {
	config
	loop   *evloop.Loop
	parent *evloop.IPC
	server *evhttp.Server
	silent map[*evloop.Stream]struct{}

	draining bool
}

// runChild runs one worker for a supervisor.
func runChild(c config, id string) error {
	log.SetPrefix("cluster: worker " + id + ": ")
	signal.Ignore(sigHUP) // sent to the whole process group, it is for the supervisor
	loop, err := evloop.New(nil)
	if err != nil {
		return err
	}
	defer loop.Close()
	// Ctrl-C brings two signals, the terminal's and the supervisor's. Unlike Loop.Notify, a
	// channel still catches the second when the shutdown has closed the loop's handles.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	evloop.Receive(loop, signals, func(os.Signal) { loop.Shutdown(c.grace) })

	w := &child{config: c, loop: loop, server: newServer(loop, id, c), silent: make(map[*evloop.Stream]struct{})}
	if w.parent, err = loop.ParentIPC(); err != nil {
		return err
	}
	w.parent.OnMessage(w.hear)
	// However the supervisor ends, the kernel closes its end of the channel.
	w.parent.OnClose(func(error) { loop.Shutdown(min(c.grace, orphanGrace)) })
	loop.OnShutdown(w.drain)
	if err := w.listen(); err != nil {
		return err
	}
	if err := w.parent.Send(readyMessage); err != nil {
		return err
	}
	return loop.Run(context.Background())
}

// listen accepts one connection a tick. Otherwise the first child to wake would take a
// whole burst of clients; this way the one with the shortest ticks takes the most.
func (w *child) listen() error {
	file := os.NewFile(socketFD, "listening socket")
	socket, err := net.FileListener(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	var ln *evloop.Listener
	resume := func() { ln.SetMaxConns(0) }
	ln, err = w.loop.Serve(socket, func(s *evloop.Stream) {
		ln.SetMaxConns(1)
		w.loop.Immediate(resume)
		w.await(s)
	})
	return err
}

func (w *child) hear(message json.RawMessage) {
	if s, err := w.parent.TakeStream(); err == nil {
		w.await(s)
	} else if is(message, retireMessage) {
		w.retire()
	}
}

func is(message json.RawMessage, text string) bool { return string(message) == `"`+text+`"` }

// await serves s from its first byte.
func (w *child) await(s *evloop.Stream) {
	if w.draining {
		w.serve(s)
		return
	}
	w.silent[s] = struct{}{}
	s.SetReadTimeout(w.timeout)
	s.OnClose(func(error) { delete(w.silent, s) })
	s.OnData(func([]byte) int {
		w.serve(s)
		return 0
	})
}

func (w *child) serve(s *evloop.Stream) {
	delete(w.silent, s)
	s.SetReadTimeout(0)
	if w.tls == nil {
		w.server.Accept(s)
		return
	}
	s.StartTLS(context.Background(), w.tls, func(err error) {
		if err == nil { // otherwise the stream has closed
			w.server.Accept(s)
		}
	})
}

// retire sends the silent clients back to the supervisor, and finishes with the others.
func (w *child) retire() {
	for s := range w.silent {
		delete(w.silent, s)
		w.parent.SendStream(context.Background(), clientMessage, s, func(err error) {
			if err != nil {
				w.serve(s)
			}
		})
	}
	w.server.SetShutdownWait(w.grace) // there is no hurry, and a busy client can be seconds late
	w.loop.Shutdown(w.grace)
}

// drain leaves the silent clients to the server, which gives them a moment to speak.
func (w *child) drain() {
	w.draining = true
	for s := range w.silent {
		w.serve(s)
	}
}
