package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

const (
	startTimeout = 30 * time.Second // for a child to say that it is ready
	exitTimeout  = 2 * time.Second  // for it to exit, beyond the grace period
	minDelay     = 10 * time.Millisecond
	maxDelay     = 5 * time.Second // a worker that lives this long starts again from minDelay
)

// supervisor keeps a child process serving in each slot. It holds the listening socket
// but never accepts, so while a worker is missing clients wait and are not refused.
type supervisor struct {
	config
	loop    *evloop.Loop
	program string
	socket  *os.File
	bound   net.Addr
	slots   []*slot
	stale   []*slot // those that a restart has yet to reach

	up       bool // every slot has had a child that got ready
	stopping bool
	err      error
}

// slot is one worker's place. A child passes from starting to serving to leaving.
type slot struct {
	id                         int
	starting, serving, leaving *evloop.Process

	since time.Time     // of the last start
	delay time.Duration // before the last start
}

func runSupervisor(c config) (err error) {
	s := &supervisor{config: c}
	if s.program, err = os.Executable(); err != nil {
		return err
	}
	if s.loop, err = evloop.New(nil); err != nil {
		return err
	}
	defer s.loop.Close()
	if err := s.listen(); err != nil {
		return err
	}
	if _, err := s.loop.Notify(s.signalled, os.Interrupt, syscall.SIGTERM, sigHUP); err != nil {
		return err
	}
	for i := range c.workers {
		s.slots = append(s.slots, &slot{id: i + 1})
		s.start(s.slots[i])
	}
	err = s.loop.Run(context.Background())
	return cmp.Or(s.err, err)
}

// listen opens the socket, and keeps only a file of it to pass to the children.
func (s *supervisor) listen() error {
	ln, err := s.loop.Listen("tcp", s.addr, (*evloop.Stream).Abort) // it closes before the loop runs
	if err != nil {
		return err
	}
	defer ln.Close()
	s.bound = ln.Addr()
	s.socket, err = ln.File()
	return err
}

func (s *supervisor) signalled(sig os.Signal) {
	if sig != sigHUP {
		s.stop()
		return
	}
	s.stale = s.slots
	s.restartNext()
}

func (s *supervisor) start(w *slot) {
	if s.stopping {
		return
	}
	w.since = s.loop.Now()
	cmd := exec.Command(s.program, os.Args[1:]...)
	cmd.Env = append(cmd.Environ(), workerVar+"="+strconv.Itoa(w.id))
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, []*os.File{s.socket}
	child, err := s.loop.Fork(cmd, 0)
	if err != nil {
		s.failedToStart(w, err)
		return
	}
	w.starting = child
	deadline := s.killAfter(startTimeout, child)
	child.IPC.OnMessage(func(message json.RawMessage) {
		deadline.Stop()
		if client, err := child.IPC.TakeStream(); err == nil {
			s.passOn(client, w)
		} else if is(message, readyMessage) && child == w.starting && !s.stopping {
			s.ready(w)
		}
	})
	child.OnClose(func(error) { s.exited(w, child) })
}

func (s *supervisor) killAfter(d time.Duration, child *evloop.Process) *evloop.Timer {
	return s.loop.AfterFunc(d, func() { _ = child.Kill(syscall.SIGKILL) }) // it may have exited
}

// ready puts a new child in service, and only then tells the old one to drain.
func (s *supervisor) ready(w *slot) {
	log.Printf("worker %d is ready, pid %d", w.id, w.starting.Pid())
	if old := w.serving; old != nil {
		w.leaving = old
		_ = old.IPC.Send(retireMessage) // it may have exited
		s.killAfter(s.grace+exitTimeout, old)
	}
	w.starting, w.serving = nil, w.starting
	if !s.up && !slices.ContainsFunc(s.slots, func(w *slot) bool { return w.serving == nil }) {
		s.up = true
		fmt.Println("listening on", s.bound)
	}
	s.restartNext()
}

// passOn gives a retiring child's client to its successor.
func (s *supervisor) passOn(client *evloop.Stream, w *slot) {
	if w.serving == nil {
		client.Abort()
		return
	}
	w.serving.IPC.SendStream(context.Background(), clientMessage, client, nil)
}

func (s *supervisor) exited(w *slot, child *evloop.Process) {
	switch {
	case s.stopping:
		if !child.State().Success() && child != w.starting {
			log.Printf("worker %d did not drain, pid %d: %v", w.id, child.Pid(), child.State())
		}
	case child == w.starting:
		w.starting = nil
		s.failedToStart(w, errors.New(child.State().String()))
	case child == w.serving:
		w.serving = nil
		log.Printf("worker %d died, pid %d: %v", w.id, child.Pid(), child.State())
		if w.starting == nil {
			s.replace(w)
		}
	default:
		w.leaving = nil
		log.Printf("worker %d retired, pid %d: %v", w.id, child.Pid(), child.State())
	}
	s.restartNext()
}

func (s *supervisor) failedToStart(w *slot, cause error) {
	err := fmt.Errorf("worker %d did not start: %w", w.id, cause)
	switch {
	case !s.up:
		s.err = err
		s.stop()
	case w.serving != nil:
		log.Printf("%v; the remaining workers are not restarted", err)
		s.stale = nil
	default:
		log.Print(err)
		s.replace(w)
	}
}

// replace fills an empty slot, after a delay that grows while its children die young.
func (s *supervisor) replace(w *slot) {
	if s.loop.Now().Sub(w.since) >= maxDelay {
		w.delay = 0
	}
	w.delay = min(max(2*w.delay, minDelay), maxDelay)
	s.loop.AfterFunc(w.delay, func() { s.start(w) })
}

// restartNext moves a restart on to the next slot, once no child is coming or going.
func (s *supervisor) restartNext() {
	changing := func(w *slot) bool { return w.starting != nil || w.leaving != nil }
	for len(s.stale) > 0 && !slices.ContainsFunc(s.slots, changing) {
		w := s.stale[0]
		s.stale = s.stale[1:]
		if w.serving != nil { // otherwise a replacement is due anyway
			s.start(w)
		}
	}
}

// stop drains the workers. The loop's shutdown waits for them, and kills those that stay.
func (s *supervisor) stop() {
	if s.stopping {
		return
	}
	s.stopping = true
	_ = s.socket.Close() // left open, it would queue clients that nobody will accept
	for _, w := range s.slots {
		for _, child := range []*evloop.Process{w.starting, w.serving} {
			if child != nil {
				_ = child.Kill(syscall.SIGTERM) // it may have exited
			}
		}
	}
	s.loop.Shutdown(s.grace + exitTimeout)
}
