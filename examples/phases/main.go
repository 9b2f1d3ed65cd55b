// Phases reads a file on the pool, reads a socket and sets timers, and prints,
// tick by tick, which phase ran which callback.
//
//	go run ./examples/phases [file]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path"
	"strings"
	"time"

	"github.com/evloop/evloop"
)

func main() {
	log.SetFlags(0)
	file, err := os.Executable() // a file that exists wherever this is run
	if len(os.Args) > 1 {
		file, err = os.Args[1], nil
	}
	if err == nil {
		err = run(os.Stdout, file)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, file string) error {
	near, far, err := connectedSockets()
	if err != nil {
		return err
	}
	defer far.Close()

	d := &demo{out: out, far: far}
	d.loop, err = evloop.New(&evloop.Options{Tracer: &evloop.Tracer{OnPhase: d.onPhase, OnCallback: d.onCallback}})
	if err != nil {
		return errors.Join(err, near.Close())
	}
	if err = d.start(near, file); err == nil {
		fmt.Fprintln(out, "A tick is: pending, idle, prepare, poll, pending again, check, close, timers.")
		fmt.Fprint(out, "\nbefore the first tick\n")
		err = d.loop.Run(context.Background())
	}
	return errors.Join(err, d.err, d.loop.Close())
}

func connectedSockets() (near, far net.Conn, err error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	if far, err = net.Dial("tcp", ln.Addr().String()); err != nil {
		return nil, nil, err
	}
	if near, err = ln.Accept(); err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return near, far, nil
}

type demo struct {
	loop                 *evloop.Loop
	stream               *evloop.Stream
	far                  net.Conn // the other end of the stream
	idle, prepare, check *evloop.Hook
	err                  error

	out  io.Writer
	tick uint64
}

// onPhase and onCallback print everything but the last column. The callbacks
// themselves know neither their tick nor their phase.
func (d *demo) onPhase(tick uint64, _ evloop.Phase) (end func()) {
	if tick != d.tick {
		d.tick = tick
		fmt.Fprintln(d.out, "tick", tick)
	}
	return nil
}

func (d *demo) onCallback(phase evloop.Phase, fn evloop.Func) (end func()) {
	fmt.Fprintf(d.out, "  %-8v %-15s ", phase, strings.TrimPrefix(path.Ext(fn.Name), "."))
	return func() { fmt.Fprintln(d.out) }
}

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.out, format, args...) }

func (d *demo) start(near net.Conn, file string) (err error) {
	if d.stream, err = d.loop.Adopt(near, nil); err != nil {
		return errors.Join(err, near.Close())
	}
	d.stream.OnData(d.socketReadable)
	d.stream.OnClose(d.streamClosed)
	d.idle = d.loop.NewIdle(d.idleHook)
	d.prepare = d.loop.NewPrepare(d.prepareHook)
	d.check = d.loop.NewCheck(d.checkHook)
	d.loop.AfterFunc(0, d.dueTimer)
	d.loop.AfterFunc(50*time.Millisecond, d.laterTimer)
	read := func(context.Context) ([]byte, error) { return os.ReadFile(file) }
	evloop.Submit(context.Background(), d.loop, read, d.fileRead)
	return nil
}

func (d *demo) dueTimer() { d.say("a run begins with the timers that are already due") }

func (d *demo) idleHook() {
	d.say("poll does not sleep while an idle hook is started")
	d.idle.Stop()
}

func (d *demo) prepareHook() {
	d.say("the last word before poll")
	d.prepare.Stop()
}

func (d *demo) checkHook() {
	d.say("the first word after poll and its completions")
	d.check.Stop()
}

func (d *demo) fileRead(data []byte, err error) {
	d.err = errors.Join(d.err, err)
	d.say("the pool has read %d bytes", len(data))
}

func (d *demo) laterTimer() {
	d.say("50 ms have passed; writing to the socket's far end")
	if _, err := d.far.Write([]byte("ping")); err != nil {
		d.err = errors.Join(d.err, err, d.stream.Close())
	}
}

func (d *demo) socketReadable(p []byte) int {
	d.say("received %q; queueing the next five in reverse", p)
	d.loop.AfterFunc(0, d.zeroTimer)
	d.stream.Abort() // Close would wait for the far end
	d.loop.Immediate(d.immediate)
	d.loop.Microtask(d.microtask)
	d.loop.NextTick(d.nextTick)
	return len(p)
}

func (d *demo) nextTick()          { d.say("as soon as the callback returns") }
func (d *demo) microtask()         { d.say("once the ticks are done") }
func (d *demo) immediate()         { d.say("after I/O, always ahead of a zero timer") }
func (d *demo) streamClosed(error) { d.say("the stream is gone") }
func (d *demo) zeroTimer()         { d.say("nothing is left to wait for") }
