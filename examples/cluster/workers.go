package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

// What a supervisor hands to its child, beside its own flags and the message channel.
const (
	workerVar = "EVLOOP_CLUSTER_WORKER" // the worker's number
	socketFD  = 3                       // the listening socket
)

// orphanGrace is how long a child goes on once its supervisor has been killed.
const orphanGrace = time.Second

// runGroup runs the workers as loops of this process.
func runGroup(c config) error {
	group, err := evloop.NewGroup(&evloop.GroupOptions{Loops: c.workers})
	if err != nil {
		return err
	}
	// Signals concern the whole group, so no one loop, which may die, handles them.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		for sig := range signals {
			if sig == syscall.SIGHUP {
				log.Print("ignoring SIGHUP: restarting workers needs -processes")
			} else {
				group.Shutdown(c.grace)
			}
		}
	}()

	listening := false
	err = group.Start(func(loop *evloop.Loop, id int) error {
		ln, err := loop.Listen("tcp", c.addr, newServer(loop, strconv.Itoa(id+1), c).accept)
		if err == nil && !listening {
			listening = true
			fmt.Println("listening on", ln.Addr())
		}
		return err
	})
	if err != nil {
		return err
	}
	return group.Wait()
}

// runChild runs one worker for a supervisor.
func runChild(c config, id string) error {
	log.SetPrefix("cluster: worker " + id + ": ")
	signal.Ignore(syscall.SIGHUP) // sent to the whole process group, it is for the supervisor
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
	parent, err := loop.ParentIPC()
	if err != nil {
		return err
	}
	// However the supervisor ends, the kernel closes its end of the channel.
	parent.OnClose(func(error) { loop.Shutdown(min(c.grace, orphanGrace)) })

	file := os.NewFile(socketFD, "listening socket")
	socket, err := net.FileListener(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := serveShare(loop, socket, newServer(loop, id, c).accept); err != nil {
		return err
	}
	if err := parent.Send("ready"); err != nil {
		return err
	}
	return loop.Run(context.Background())
}

// serveShare accepts one connection a tick. Otherwise the first child to wake would take
// a whole burst of clients; this way the one with the shortest ticks takes the most.
func serveShare(loop *evloop.Loop, socket net.Listener, accept func(*evloop.Stream)) (err error) {
	var ln *evloop.Listener
	resume := func() { ln.SetMaxConns(0) }
	ln, err = loop.Serve(socket, func(s *evloop.Stream) {
		ln.SetMaxConns(1)
		loop.Immediate(resume)
		accept(s)
	})
	return err
}
