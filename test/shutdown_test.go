package test_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// longGrace outlasts a test's patience, so that waiting for it is a failure.
const longGrace = 10 * patience

// runToCutOff runs l, whose shutdown must report the given work.
func runToCutOff(t *testing.T, l *evloop.Loop, work ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	err := l.Run(ctx)
	wantErr(t, err, os.ErrDeadlineExceeded)
	wantMention(t, err, work...)
}

func TestShutdownStopsListeningTellsAndLetsConnectionsFinish(t *testing.T) {
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	ln, err := l.Listen("unix", unixSocketPath(t), func(*evloop.Stream) {})
	must(t, err)
	var tr trace
	l.OnShutdown(func() {
		_, err := os.Stat(ln.Addr().String())
		wantErr(t, err, os.ErrNotExist)
		tr.add("first")
		l.OnShutdown(tr.fn("late"))
		l.AfterFunc(5*time.Millisecond, func() { // only the connection holds the shutdown up
			_, _ = io.WriteString(s, "bye")
			must(t, s.Close())
		})
	})
	l.OnShutdown(tr.fn("second"))
	go l.Shutdown(longGrace)
	run(t, l)
	tr.want(t, "first", "second", "late")
	must(t, expectText(peer, "bye"))
}

func TestShutdownFromASignalCallback(t *testing.T) {
	l := newLoop(t, nil)
	_, err := l.Notify(func(os.Signal) { l.Shutdown(longGrace) }, testos.SignalNamed(t, "SIGUSR1"))
	must(t, err)
	l.OnShutdown(func() {
		startTask(t, l, nil, func(task *evloop.Task) error { return task.Sleep(5 * time.Millisecond) })
	})
	testos.Signal(t, os.Getpid(), "SIGUSR1")
	run(t, l)
}

func TestShutdownIsNotHeldUpByHandlesThatOnlyWait(t *testing.T) {
	testos.NeedProcesses(t)
	l := newLoop(t, nil)
	defer l.Hold()()
	u, err := l.ListenUDP("udp", "127.0.0.1:0")
	must(t, err)
	u.OnDatagram(func([]byte, netip.AddrPort, error) {})
	child, err := l.Fork(tool("sleep", "600"), 0)
	must(t, err)
	child.Unref()
	child.IPC.OnMessage(func(json.RawMessage) {})
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	defer w.Close()
	pipe, err := l.AdoptFile(r)
	must(t, err)
	pipe.OnData(func(p []byte) int { return len(p) })

	var causes []*error
	for _, h := range []evloop.Handle{
		l.Every(0, nop), l.AfterFunc(time.Hour, nop), l.NewIdle(nop), inEveryPoll(t, l, nop),
		evloop.Receive(l, make(chan int), func(int) {}), u, child, pipe,
	} {
		causes = append(causes, closeErrorOf(h))
	}
	l.Shutdown(longGrace)
	run(t, l)
	must(t, l.Close())
	for _, cause := range causes {
		wantErr(t, *cause, evloop.ErrClosed)
	}
}

func TestShutdownWaitsForChainsOfWork(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	name := filepath.Join(t.TempDir(), "state")
	l.OnShutdown(func() {
		l.WriteFile(t.Context(), name, []byte("saved"), 0o600, func(err error) {
			must(t, err)
			l.Immediate(func() {
				must(t, l.Post(func() {
					p := spawn(t, l, shell("sleep 0.02; cat "+name), evloop.PipeStdout)
					p.Stdout.OnData(func(p []byte) int {
						tr.add(string(p))
						return len(p)
					})
				}))
			})
		})
	})
	l.Shutdown(longGrace)
	run(t, l)
	tr.want(t, "saved")
}

func TestShutdownDeliversOutputThatNothingElseWaitsFor(t *testing.T) {
	l := newLoop(t, nil)
	text := strings.Repeat("x", 1<<20)
	s, peer := connectLoop(t, l, false)
	s.Unref()
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	pipe, err := l.AdoptFile(w)
	must(t, err)
	collector, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer collector.Close()
	u, err := l.ListenUDP("udp", "127.0.0.1:0")
	must(t, err)

	received := make(chan error, 1)
	l.OnShutdown(func() {
		_, _ = io.WriteString(s, text)
		_, _ = io.WriteString(pipe, text)
		u.SendTo([]byte("!"), collector.LocalAddr().(*net.UDPAddr).AddrPort(), nil)
		go func() {
			_, err := io.CopyN(io.Discard, r, int64(len(text)))
			wantErr(t, err, nil)
			time.Sleep(20 * time.Millisecond) // a slow peer, whose bytes stay in the loop's kernel
			received <- expectText(peer, text)
		}()
	})
	l.Shutdown(longGrace)
	run(t, l)
	must(t, await(t, received))
	must(t, collector.SetDeadline(time.Now().Add(patience)))
	must(t, readOneByte(collector))
}

func TestShutdownAbortsAndReportsWhatOutlastsTheGrace(t *testing.T) {
	testos.NeedResets(t)
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	child := spawn(t, l, tool("sleep", "600"), 0)
	streamCause, childCause := closeErrorOf(s), closeErrorOf(child)
	startTask(t, l, evloop.ErrClosed, awaitForever)
	startTask(t, l, evloop.ErrClosed, awaitForever)
	var jobErr error
	evloop.Go(t.Context(), l, func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}, func(_ int, err error) { jobErr = err })
	var again func()
	again = func() { l.Immediate(again) }
	again()

	const grace = 20 * time.Millisecond
	began := time.Now()
	l.Shutdown(grace)
	runToCutOff(t, l, "1 stream", "1 process", "2 task", "awaitForever", "1 Go", "1 immediate")
	if took := time.Since(began); took < grace {
		t.Errorf("the grace period lasted %v", took)
	}
	wantErr(t, *streamCause, evloop.ErrClosed)
	wantErr(t, readOneByte(peer), syscall.ECONNRESET)
	must(t, l.Close())
	wantErr(t, *childCause, evloop.ErrClosed)
	wantErr(t, jobErr, context.Canceled)
}

func TestShutdownDoesNotReportAClosedStreamWhosePeerHasEverything(t *testing.T) {
	testos.NeedNative(t, "a close that goes on while the loop is not running")
	l := newLoop(t, nil)
	s, peer := connectLoop(t, l, false)
	cause := closeErrorOf(s)
	_, _ = io.WriteString(s, "bye")
	must(t, errors.Join(s.Close(), expectText(peer, "bye")))
	_, err := io.WriteString(peer, "this carries the acknowledgement")
	must(t, err)
	awaitInput(t, s)
	l.Shutdown(0)
	run(t, l)
	must(t, *cause)
}

func TestShutdownDeliversStandardOutput(t *testing.T) {
	text := strings.Repeat("x", 1<<20)
	forStandardKinds(t, false, func(k standardKind) bool { return k.waits && k.ends },
		func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, far *os.File) {
			received := make(chan error, 1)
			l.OnShutdown(func() {
				_, _ = io.WriteString(s, text)
				go func() { received <- expectText(io.LimitReader(far, int64(len(text))), text) }()
			})
			l.Shutdown(longGrace)
			run(t, l)
			must(t, await(t, received))
		})
}

func TestShutdownIsNotHeldUpByStandardInput(t *testing.T) {
	forStandardKinds(t, true, func(k standardKind) bool { return k.waits },
		func(t *testing.T, _ standardKind, l *evloop.Loop, s *evloop.Stream, _ *os.File) {
			s.OnData(func(p []byte) int { return len(p) })
			l.Shutdown(longGrace)
			run(t, l)
		})
}

func TestShutdownDeliversMessagesQueuedForAChild(t *testing.T) {
	testos.NeedUnix(t, "a Unix shell")
	l := newLoop(t, nil)
	const size = 1 << 20
	child, err := l.Fork(shell("wc -c <&3"), evloop.PipeStdout)
	must(t, err)
	var count strings.Builder
	child.Stdout.OnData(func(p []byte) int {
		count.Write(p)
		return len(p)
	})
	l.OnShutdown(func() { must(t, errors.Join(child.IPC.Send(strings.Repeat("x", size)), child.IPC.Close())) })
	l.Shutdown(longGrace)
	run(t, l)
	wantMention(t, &count, strconv.Itoa(size+len(`""`+"\n")))
}

func TestShutdownAgainOnlyShortensTheGrace(t *testing.T) {
	for _, graces := range [][]time.Duration{{longGrace, time.Millisecond}, {time.Millisecond, longGrace}} {
		l := newVirtualLoop(t) // the grace period is real all the same
		var tr trace
		l.OnShutdown(tr.fn("told"))
		startTask(t, l, evloop.ErrClosed, awaitForever)
		l.Shutdown(graces[0])
		l.Shutdown(graces[1])
		runToCutOff(t, l, "1 task")
		tr.want(t, "told")
	}
}

func TestShutdownOfAClosingLoopDoesNothing(t *testing.T) {
	l := newLoop(t, nil)
	l.OnShutdown(func() { t.Error("the application was told") })
	l.Shutdown(longGrace)
	must(t, l.Close())
	l.Shutdown(longGrace)
}
