// Phases reads a file on the pool, watches a socket and sets timers, and prints,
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
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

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
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(sockets[0])
	defer unix.Close(sockets[1])

	d := &demo{out: out, near: sockets[0], far: sockets[1]}
	d.loop, err = evloop.New(&evloop.Options{Tracer: &evloop.Tracer{OnPhase: d.onPhase, OnCallback: d.onCallback}})
	if err != nil {
		return err
	}
	if err = d.start(file); err == nil {
		fmt.Fprintln(out, "A tick is: pending, idle, prepare, poll, pending again, check, close, timers.")
		fmt.Fprint(out, "\nbefore the first tick\n")
		err = d.loop.Run(context.Background())
	}
	return errors.Join(err, d.err, d.loop.Close())
}

type demo struct {
	loop                 *evloop.Loop
	near, far            int // the ends of a connected socket
	watcher              *evloop.Watcher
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

func (d *demo) start(file string) (err error) {
	if d.watcher, err = d.loop.Watch(d.near, evloop.Readable, d.socketReadable); err != nil {
		return err
	}
	d.watcher.OnClose(d.watcherClosed)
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
	if _, err := unix.Write(d.far, []byte("ping")); err != nil {
		d.err = errors.Join(d.err, err, d.watcher.Close())
	}
}

func (d *demo) socketReadable(evloop.Events) {
	buf := make([]byte, 16)
	n, err := unix.Read(d.near, buf)
	d.say("received %q; queueing the next five in reverse", buf[:max(n, 0)])
	d.loop.AfterFunc(0, d.zeroTimer)
	d.err = errors.Join(d.err, err, d.watcher.Close())
	d.loop.Immediate(d.immediate)
	d.loop.Microtask(d.microtask)
	d.loop.NextTick(d.nextTick)
}

func (d *demo) nextTick()           { d.say("as soon as the callback returns") }
func (d *demo) microtask()          { d.say("once the ticks are done") }
func (d *demo) immediate()          { d.say("after I/O, always ahead of a zero timer") }
func (d *demo) watcherClosed(error) { d.say("the watcher is gone") }
func (d *demo) zeroTimer()          { d.say("nothing is left to wait for") }
