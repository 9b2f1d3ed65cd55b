package soak

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/fault"
	"github.com/evloop/evloop/internal/testbuild"
)

// startSomething adds to the work that goes on beside the connections.
func (r *round) startSomething() {
	for range 4 {
		[]func(){r.startTimer, r.startJob, r.startTask}[r.rng.IntN(3)]()
	}
	if r.children < 3 && r.rng.IntN(10) == 0 {
		childActivities[r.rng.IntN(len(childActivities))](r)
	}
	if r.rng.IntN(100) == 0 {
		r.stall()
	}
}

var childActivities = []func(*round){(*round).startChild}

// stall blocks the loop for longer than the idle timeout of a stream whose input is
// waiting. The delay is the loop's, so the stream must get that input.
func (r *round) stall() {
	reading, writing, err := os.Pipe()
	if err != nil {
		r.check("Pipe", err)
		return
	}
	defer writing.Close()
	s, err := r.loop.AdoptFile(reading)
	if err != nil {
		r.checkUnlessInjected("AdoptFile", errors.Join(err, reading.Close()))
		return
	}
	timeout, pay := time.Millisecond+upTo(r.rng, 10*time.Millisecond), r.owe("a stalled stream's OnClose")
	s.SetIdleTimeout(timeout)
	s.OnData(func(p []byte) int {
		_ = s.Close()
		return len(p)
	})
	s.OnClose(func(err error) {
		pay()
		r.checkUnlessCut(context.Background(), "a stream whose input waited during a stall", err)
	})
	_, err = writing.WriteString("in time")
	r.check("Write", err)
	time.Sleep(2 * timeout)
}

// startTimer's timer must fire, be stopped or be closed with the loop, and only one of those.
func (r *round) startTimer() {
	pay, d := r.owe("AfterFunc"), upTo(r.rng, 20*time.Millisecond)
	due := time.Now().Add(d)
	t := r.loop.AfterFunc(d, func() {
		if pay(); time.Now().Before(due) {
			r.failf("a timer fired early")
		}
	})
	t.OnClose(func(error) { pay() })
	r.loop.AfterFunc(upTo(r.rng, 20*time.Millisecond), func() {
		switch {
		case !t.Stop():
		case r.rng.IntN(2) == 0:
			pay()
		default:
			due = time.Now().Add(d)
			t.Reset(d)
		}
	})
}

func (r *round) startJob() {
	ctx, _ := r.maybeCancelled(3)
	_, p := r.payload(r.rng, 16)
	pay, wait, runs, started := r.owe("a job"), upTo(r.rng, 500*time.Microsecond), 0, false
	start := [...]func(context.Context, *evloop.Loop, func(context.Context) (uint32, error), func(uint32, error)){
		evloop.Submit[uint32], evloop.Compute[uint32], evloop.Go[uint32],
	}[r.rng.IntN(3)]
	start(ctx, r.loop, func(ctx context.Context) (uint32, error) {
		if runs++; wait < 100*time.Microsecond {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
		return crc32.ChecksumIEEE(p), nil
	}, func(sum uint32, err error) {
		pay()
		r.checkUnlessCut(ctx, "a job", err)
		if ok := err == nil && runs == 1 && sum == crc32.ChecksumIEEE(p) || err != nil && runs == 0; !ok || !started {
			r.failf("a job ran %d times and gave %x, %v (its call had returned: %v)", runs, sum, err, started)
		}
	})
	started = true
}

var raceDetector = testbuild.With("-race", "true")

// taskRation spreads a fixed number of tasks over a long soak under the race detector,
// which never frees its record of a finished coroutine. Beside thousands of goroutines
// those records would fill the memory.
type taskRation struct{ next time.Time }

func (r *taskRation) take() bool {
	if !raceDetector || *duration <= time.Minute {
		return true
	}
	const tasks = 20_000
	now := time.Now()
	if now.Before(r.next) {
		return false
	}
	r.next = now.Add(*duration / tasks)
	return true
}

func (r *round) startTask() {
	if !r.loneTasks.take() {
		return
	}
	ctx, _ := r.maybeCancelled(3)
	off, want := r.payload(r.rng, 14)
	pay := r.owe("Async")
	r.loop.Async(ctx, func(t *evloop.Task) error {
		defer r.owe("a task's defer")()
		got := make([]byte, len(want))
		_, err := evloop.Await(t, func(ctx context.Context, done func(int, error)) { r.file.ReadAt(ctx, got, int64(off), done) })
		if err == nil && !bytes.Equal(got, want) {
			r.failf("a task read wrong bytes")
		}
		if err != nil && (!r.isOver() || !errors.Is(err, evloop.ErrClosed)) { // the file closes with the round
			return err
		}
		d, payInner := upTo(r.rng, 5*time.Millisecond), r.owe("Async")
		return t.Wait(r.loop.Async(t.Context(), func(t *evloop.Task) error { return t.Sleep(d) }, func(error) { payInner() }))
	}, func(err error) {
		pay()
		r.checkUnlessCut(ctx, "a task", err)
	})
}

// startChild has cat echo a payload, and sometimes kills it.
func (r *round) startChild() {
	p, err := r.loop.Spawn(exec.Command("cat"), evloop.PipeStdin|evloop.PipeStdout)
	if err != nil {
		r.checkUnlessInjected("Spawn", err)
		return
	}
	r.children++
	_, left := r.payload(r.rng, 19)
	r.track("a child's stream's OnClose", p.Stdin)
	r.track("a child's stream's OnClose", p.Stdout)
	_, _ = p.Stdin.Write(left) // a failure shows in the output
	_ = p.Stdin.Close()
	p.Stdout.OnData(func(got []byte) int {
		r.checkEcho("a child", &left, got)
		return len(got)
	})
	killed := r.rng.IntN(4) == 0
	if killed {
		kill := []func() error{p.Close, func() error { return p.Kill(syscall.SIGTERM) }}[r.rng.IntN(2)]
		r.loop.AfterFunc(upTo(r.rng, 5*time.Millisecond), func() { _ = kill() }) // it may have gone
	}
	payExit, payClose := r.owe("OnExit"), r.owe("a child's OnClose")
	p.OnExit(func(*os.ProcessState) { payExit() })
	p.OnClose(func(err error) {
		payClose()
		r.children--
		if !killed {
			r.checkUnlessCut(context.Background(), "a child", err)
		}
		if err == nil && len(left) > 0 && !killed && !r.cutting.Load() {
			r.failf("a child succeeded with %d bytes of output missing", len(left))
		}
	})
}

// checkEcho takes got from the front of what is left to come back.
func (r *round) checkEcho(from string, left *[]byte, got []byte) {
	rest, ok := bytes.CutPrefix(*left, got)
	if !ok {
		r.failf("%s's output is wrong", from)
	}
	*left = rest
}

// checkUnlessInjected is check for a call that opens a descriptor.
func (r *round) checkUnlessInjected(what string, err error) {
	if !isInjected(err) {
		r.check(what, err)
	}
}

func isInjected(err error) bool { return fault.Enabled && errors.Is(err, syscall.EMFILE) }

// startDatagrams keeps bursts going between two sockets. A burst fits the kernel's
// buffer, so every datagram must come back, and in order.
func (r *round) startDatagrams() {
	server, err := r.loop.ListenUDP("udp", "127.0.0.1:0")
	must(r.T, err)
	client, err := r.loop.ListenUDP("udp", "127.0.0.1:0")
	must(r.T, err)
	r.track("a UDP socket's OnClose", server)
	r.track("a UDP socket's OnClose", client)
	send := func(u *evloop.UDP, p []byte, to netip.AddrPort) {
		pay := r.owe("SendTo")
		u.SendTo(p, to, func(err error) {
			pay()
			r.checkUnlessCut(context.Background(), "SendTo", err)
		})
	}
	var awaited [][]byte
	burst := func() {
		if r.isOver() {
			_, _ = server.Close(), client.Close()
			return
		}
		for range 1 + r.rng.IntN(32) {
			_, p := r.payload(r.rng, 10)
			awaited = append(awaited, p)
			send(client, p, server.LocalAddr())
		}
	}
	server.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
		if r.check("OnDatagram", err); from == client.LocalAddr() {
			send(server, p, from)
		}
	})
	client.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
		if r.check("OnDatagram", err); from != server.LocalAddr() {
			return
		}
		if len(awaited) == 0 || !bytes.Equal(p, awaited[0]) {
			r.failf("a datagram was lost, repeated or changed")
		} else if awaited = awaited[1:]; len(awaited) == 0 {
			r.loop.AfterFunc(upTo(r.rng, 5*time.Millisecond), burst)
		}
	})
	r.loop.AfterFunc(0, burst)
}

// bePoster posts until the loop refuses, or is to run out of work. Every post that
// is accepted must run, in order.
func (r *round) bePoster(rng *rand.Rand, how ending) {
	accepted, ran := 0, 0
	for (how != runOut || !r.isOver()) && !r.Failed() {
		place := accepted
		fn := func() {
			if ran != place {
				r.failf("post %d ran in place %d", place, ran)
			}
			ran++
		}
		var err error
		if rng.IntN(20) > 0 {
			err = r.loop.Post(fn)
		} else {
			ctx, cancel := context.WithTimeout(context.Background(), upTo(rng, 2*time.Millisecond))
			err = r.loop.Call(ctx, fn)
			cancel()
			time.Sleep(upTo(rng, 2*time.Millisecond))
		}
		if err == nil {
			accepted++
		} else if errors.Is(err, evloop.ErrClosed) && r.isOver() {
			break
		} else if !errors.Is(err, context.DeadlineExceeded) {
			r.check("Post", err)
		}
	}
	if <-r.gone; ran != accepted {
		r.failf("%d posts ran, of %d accepted", ran, accepted)
	}
	r.count("posts", ran)
}
