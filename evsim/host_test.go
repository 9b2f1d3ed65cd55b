package evsim_test

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
	"github.com/evloop/evloop/internal/testos"
)

func idle(*evloop.Loop) error { return nil }

func TestCrashRunsNothingMore(t *testing.T) {
	s := newSim(t, 1, nil)
	var after []string
	crashed, starts := false, 0
	note := func(what string) {
		if crashed {
			after = append(after, what)
		}
	}
	var old *evloop.Loop
	s.Host("server", func(l *evloop.Loop) error {
		starts++
		if starts > 1 {
			return nil
		}
		old = l
		l.Every(time.Millisecond, func() {
			note("timer")
			evloop.Go(background, l, func(context.Context) (int, error) { note("work"); return 0, nil }, func(int, error) { note("done") })
		}).OnClose(func(error) { note("timer's close") })
		l.Async(background, func(t *evloop.Task) error {
			defer note("defer")
			defer l.AfterFunc(0, func() { note("a timer of the defer's") })
			return t.Sleep(time.Hour)
		}, func(error) { note("task's done") })
		return listens(func(c *evloop.Stream) {
			c.OnClose(func(error) { note("close") })
			_, _ = c.Write(pattern(4 << 20))
		})(l)
	})
	var got record
	s.Host("client", dials(t, got.read))
	must(t, s.Run(100*time.Millisecond))
	crashed = true
	s.Crash("server")
	s.Crash("server")
	if err := old.Post(func() { note("post") }); !errors.Is(err, evloop.ErrClosed) {
		t.Errorf("Post to a crashed loop: %v", err)
	}
	s.Restart("server")
	must(t, s.Run(2*time.Hour))
	if after != nil || starts != 2 || len(got.data) == 4<<20 || !errors.Is(got.err, syscall.ECONNRESET) {
		t.Errorf("ran %v; %d starts; the peer got %d bytes and %v", after, starts, len(got.data), got.err)
	}
	must(t, s.Close())
	if !slices.Equal(after, []string{"defer"}) {
		t.Errorf("Close ran %v", after)
	}
}

func TestAHostCanCrashItself(t *testing.T) {
	for name, crash := range map[string]func(l *evloop.Loop, crash func()){
		"start":    func(_ *evloop.Loop, crash func()) { crash() },
		"callback": func(l *evloop.Loop, crash func()) { l.AfterFunc(time.Second, crash) },
		"task": func(l *evloop.Loop, crash func()) {
			l.Async(background, func(t *evloop.Task) error {
				crash()
				_ = t.Sleep(time.Second)
				return nil
			}, nil)
		},
		"job": func(l *evloop.Loop, crash func()) {
			evloop.Submit(background, l, func(context.Context) (int, error) { crash(); return 0, nil }, nil)
		},
		"shutdown": func(l *evloop.Loop, crash func()) {
			l.Every(time.Hour, func() {}).OnClose(func(error) { crash() })
			l.Stop()
		},
	} {
		s := newSim(t, 1, nil)
		starts := 0
		s.Host("a", func(l *evloop.Loop) error {
			starts++
			if starts == 1 {
				l.AfterFunc(2*time.Second, func() { t.Errorf("%s: a timer outlived the crash", name) })
				crash(l, func() {
					s.Restart("a")
					l.NextTick(func() { t.Errorf("%s: a tick outlived the crash", name) })
				})
			}
			return nil
		})
		must(t, s.Run(time.Minute))
		if starts != 2 {
			t.Errorf("%s: %d starts", name, starts)
		}
	}
}

func TestCrashEndsTheCallsOfOnData(t *testing.T) {
	s := newSim(t, 1, nil)
	calls := 0
	s.Host("server", listens(func(c *evloop.Stream) {
		c.Loop().AfterFunc(time.Second, func() {
			c.OnData(func([]byte) int {
				calls++
				s.Crash("server")
				return 1
			})
		})
	}))
	s.Host("client", dials(t, func(c *evloop.Stream) { _, _ = c.Write([]byte("many")) }))
	must(t, s.Run(time.Minute))
	if calls != 1 {
		t.Errorf("%d calls", calls)
	}
}

func TestCrashAtAnyMomentLeaksNothing(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(name, pattern(1000), 0o600))
	server, client := newTLS(tls.VersionTLS13)
	before := testos.OpenDescriptors(t)
	for at := time.Duration(0); at < 12*time.Millisecond; at += 150 * time.Microsecond {
		s := evsim.New(uint64(at), fixedLatency(time.Millisecond))
		s.Host("server", func(l *evloop.Loop) error {
			l.Open(background, name, func(*evloop.File, error) {})
			_, err := l.ListenTLS("tcp", ":7000", server, echo)
			return err
		})
		s.Host("client", func(l *evloop.Loop) error {
			l.DialTLS(background, "tcp", "server:7000", client, nil)
			return nil
		})
		must(t, s.Run(at))
		s.Crash("server")
		must(t, s.Close())
	}
	goleak.VerifyNone(t, jsEvents, goleak.IgnoreAnyFunction("testing.(*M).Run"))
	if after := testos.OpenDescriptors(t); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}

func TestFailuresNameTheSeedHostAndTime(t *testing.T) {
	cause := errors.New("the cause")
	for name, c := range map[string]struct {
		start func(*evloop.Loop) error
		at    time.Duration
	}{
		"start":          {func(*evloop.Loop) error { return cause }, 0},
		"panic in start": {func(*evloop.Loop) error { panic(cause) }, 0},
		"timer": {func(l *evloop.Loop) error {
			l.AfterFunc(3*time.Second, func() { panic(cause) })
			return nil
		}, 3 * time.Second},
		"task": {func(l *evloop.Loop) error {
			l.Async(background, func(t *evloop.Task) error {
				_ = t.Sleep(time.Second)
				panic(cause)
			}, nil)
			return nil
		}, time.Second},
		"closing": {func(l *evloop.Loop) error {
			l.Every(time.Hour, func() {}).OnClose(func(error) { panic(cause) })
			l.AfterFunc(time.Second, l.Stop)
			return nil
		}, time.Second},
	} {
		s := newSim(t, 42, &evsim.Options{Loop: quiet})
		s.Host("db", c.start)
		err := s.Run(time.Hour)
		wantError(t, err, "seed 42", "host db", "at "+c.at.String(), "the cause")
		if failure, ok := errors.AsType[*evsim.Error](err); !ok || failure.Time != c.at || !errors.Is(err, cause) {
			t.Errorf("%s: %v", name, err)
		}
		must(t, s.Run(time.Hour))
		must(t, s.Close())
	}
}

func TestOnPanicKeepsAHostUp(t *testing.T) {
	panics := 0
	s := newSim(t, 1, &evsim.Options{Loop: &evloop.Options{OnPanic: func(*evloop.PanicError) { panics++ }}})
	s.Host("a", func(l *evloop.Loop) error {
		l.Every(time.Second, func() { panic("again") })
		return nil
	})
	must(t, s.Run(3*time.Second))
	if panics != 3 {
		t.Errorf("%d panics", panics)
	}
}

func TestAHostThatNeverLetsTimePassIsReported(t *testing.T) {
	chain := func(queue func(l *evloop.Loop, fn func())) func(*evloop.Loop) {
		return func(l *evloop.Loop) {
			var again func()
			again = func() { queue(l, again) }
			again()
		}
	}
	for name, spin := range map[string]func(*evloop.Loop){
		"idle":       func(l *evloop.Loop) { l.NewIdle(func() {}) },
		"zero timer": func(l *evloop.Loop) { l.Every(0, func() {}) },
		"immediates": chain(func(l *evloop.Loop, fn func()) { l.Immediate(fn) }),
		"ticks":      chain((*evloop.Loop).NextTick),
		"job": func(l *evloop.Loop) {
			evloop.Go(background, l, func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, nil }, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, 7, &evsim.Options{JobTimeout: 200 * time.Millisecond})
			s.Host("busy", func(l *evloop.Loop) error {
				l.AfterFunc(time.Second, func() { spin(l) })
				return nil
			})
			wantError(t, s.Run(time.Minute), "seed 7", "host busy", "never lets time pass")
			must(t, s.Close())
		})
	}
}

func TestCloseReportsWorkThatIsStuck(t *testing.T) {
	s := newSim(t, 1, &evsim.Options{JobTimeout: time.Millisecond})
	release := make(chan struct{})
	defer close(release)
	s.Host("a", func(l *evloop.Loop) error {
		evloop.Go(background, l, func(context.Context) (int, error) { <-release; return 0, nil }, nil)
		return nil
	})
	wantError(t, s.Run(time.Second), "the work of Go")
	wantError(t, s.Close(), "still stuck")
}

func TestGoexitInACallbackLeavesASimulationThatCloses(t *testing.T) {
	s := newSim(t, 1, nil)
	s.Host("a", func(l *evloop.Loop) error {
		l.Async(background, func(t *evloop.Task) error { return t.Sleep(time.Hour) }, nil)
		l.AfterFunc(time.Second, runtime.Goexit)
		return nil
	})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		t.Error("Run returned:", s.Run(time.Minute))
	}()
	<-ended
	must(t, s.Close())
}

func TestShutdownFollowsTheSimulatedClock(t *testing.T) {
	s := newSim(t, 1, fixedLatency(time.Millisecond))
	var server *evloop.Loop
	var aborted time.Duration
	s.Host("server", func(l *evloop.Loop) error {
		server = l
		return listens(func(c *evloop.Stream) {
			echo(c)
			c.OnClose(func(error) { aborted = s.Elapsed() })
		})(l)
	})
	var got record
	s.Host("client", dials(t, got.read))
	must(t, s.Run(time.Second))
	server.Shutdown(time.Hour)
	must(t, s.Run(2*time.Hour))
	if aborted != time.Hour+time.Second || !got.closed || !errors.Is(server.Post(func() {}), evloop.ErrClosed) {
		t.Errorf("aborted at %v; the peer closed: %v", aborted, got.closed)
	}
}

func TestHooksRunAsOnARealLoop(t *testing.T) {
	program := func(l *evloop.Loop, order *[]string) {
		note := func(what string) func() { return func() { *order = append(*order, what) } }
		l.NewPrepare(note("prepare")).Unref()
		l.NewCheck(note("check")).Unref()
		l.AfterFunc(time.Second, func() {
			note("timer")()
			l.Immediate(note("immediate"))
			l.NextTick(note("tick"))
			_ = l.Post(note("post"))
			l.AfterFunc(time.Second, note("last"))
		})
	}
	var want, got []string
	l, err := evloop.New(&evloop.Options{VirtualTime: true})
	must(t, err)
	program(l, &want)
	must(t, errors.Join(l.Run(background), l.Close()))

	s := newSim(t, 1, nil)
	s.Host("a", func(l *evloop.Loop) error { program(l, &got); return nil })
	for range 10 {
		must(t, s.Run(time.Second/3))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestJobsRunInTurnAndCloseFinishesThem(t *testing.T) {
	s := newSim(t, 1, nil)
	var worked, done []int
	submit := func(l *evloop.Loop, i int) {
		evloop.Submit(background, l, func(context.Context) (int, error) {
			worked = append(worked, i)
			return i, l.Post(func() {})
		}, func(i int, _ error) { done = append(done, i) })
	}
	var loop *evloop.Loop
	s.Host("a", func(l *evloop.Loop) error {
		loop = l
		l.AfterFunc(time.Hour, func() {}) // so that it sleeps, and does not end its run
		for i := range 20 {
			submit(l, i)
		}
		return nil
	})
	must(t, s.Run(time.Second))
	if len(done) != 20 || !slices.IsSorted(worked) || slices.IsSorted(done) {
		t.Errorf("worked %v, done %v", worked, done)
	}
	submit(loop, 20)
	submit(loop, 21)
	must(t, s.Run(0))
	if n := loop.Stats().Requests; n != 2 {
		t.Errorf("Stats counts %d requests", n)
	}
	must(t, s.Close())
	if len(done) != 22 {
		t.Error("Close dropped a completion")
	}
}

func TestAContextCancelledElsewhereIsNoticedAtOnce(t *testing.T) {
	s := newSim(t, 1, nil)
	byTest, cancelByTest := context.WithCancel(background)
	byHost, cancelByHost := context.WithCancel(background)
	var woke []time.Duration
	s.Host("sleeper", func(l *evloop.Loop) error {
		for _, ctx := range []context.Context{byTest, byHost} {
			l.Async(ctx, func(t *evloop.Task) error { return t.Sleep(time.Hour) }, func(error) { woke = append(woke, s.Elapsed()) })
		}
		return nil
	})
	s.Host("other", func(l *evloop.Loop) error {
		l.AfterFunc(time.Second, cancelByHost)
		return nil
	})
	must(t, s.Run(time.Minute))
	cancelByTest()
	must(t, s.Run(time.Minute))
	if !slices.Equal(woke, []time.Duration{time.Second, time.Minute}) {
		t.Errorf("woke at %v", woke)
	}
}

func TestWhatWouldBreakTheReplayIsRefused(t *testing.T) {
	s := newSim(t, 1, &evsim.Options{Loop: quiet})
	got := map[string]error{}
	var loop *evloop.Loop
	s.Host("server", func(l *evloop.Loop) error {
		loop = l
		_, got["Spawn"] = l.Spawn(exec.Command("none"), 0)
		_, got["Fork"] = l.Fork(exec.Command("none"), 0)
		_, got["ParentIPC"] = l.ParentIPC()
		_, got["Watch"] = l.Watch(0, evloop.Readable, func(evloop.Events) {})
		_, got["Notify"] = l.Notify(func(os.Signal) {}, os.Interrupt)
		_, got["Adopt"] = l.Adopt(new(net.TCPConn), nil)
		_, got["AdoptFile"] = l.AdoptFile(os.Stdin)
		_, got["AdoptUDP"] = l.AdoptUDP(new(net.UDPConn))
		_, got["Serve"] = l.Serve(new(net.TCPListener), echo)
		_, got["standard"] = l.Stdout()
		evloop.Receive(l, make(chan int), func(int) {}).OnClose(func(err error) { got["Receive"] = err })
		posted := make(chan error)
		go func() { posted <- l.Post(func() {}) }()
		got["Post"] = <-posted
		ln, err := l.Listen("tcp", ":7000", func(c *evloop.Stream) {
			got["descriptors"] = c.Control(func(int) error { return nil })
			c.Detach(background, func(_ net.Conn, err error) { got["Detach"] = err })
		})
		_, got["File"] = ln.File()
		return err
	})
	s.Host("client", dials(t, echo))
	must(t, s.Run(time.Second))
	got["running"], got["closing"], got["Call"] = loop.Run(background), loop.Close(), loop.Call(background, func() {})
	if len(got) != 18 {
		t.Errorf("only these were answered: %v", got)
	}
	for name, err := range got {
		wantError(t, err, name, "simulat")
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { return 0, errors.New("disk full") }

func TestMistakesAreReported(t *testing.T) {
	for want, opts := range map[string]evsim.Options{
		"negative": {MinLatency: -1}, "above MaxLatency": {MinLatency: 2, MaxLatency: 1}, "above 1h": {MaxLatency: math.MaxInt64},
		"1: NaN": {Loss: math.NaN()}, "1: 1.5": {Loss: 1.5}, "disk full": {Trace: brokenWriter{}},
		"VirtualTime": {Loop: &evloop.Options{VirtualTime: true}}, "MaxPosts": {Loop: &evloop.Options{MaxPosts: -1}},
	} {
		s := newSim(t, 1, &opts)
		s.Host("a", idle)
		wantError(t, s.Run(time.Second), want)
	}
	s := newSim(t, 1, nil)
	s.Host("a", idle)
	for want, mistake := range map[string]func(){
		"taken": func() { s.Host("A", idle) }, "made of": func() { s.Host("a:1", idle) }, `""`: func() { s.Host("", idle) },
		"itself": func() { s.Host("localhost", idle) }, `Crash: unknown host "b"`: func() { s.Crash("b") },
		"Restart": func() { s.Restart("b") }, "Partition": func() { s.Partition("a", "b") }, "Heal": func() { s.Heal("b", "a") },
	} {
		mistake()
		wantError(t, s.Run(time.Second), want)
	}
	wantError(t, s.Run(-1), "negative")
	s.Host("nested", func(*evloop.Loop) error { return errors.Join(s.Run(1), s.Close()) })
	if err := s.Run(math.MaxInt64); !errors.Is(err, evloop.ErrRunning) {
		t.Errorf("Run inside Run: %v", err)
	}
	must(t, s.Run(math.MaxInt64))
	must(t, s.Close())
	s.Crash("a")
	s.Host("late", idle)
	if !errors.Is(s.Run(1), evloop.ErrClosed) || !errors.Is(s.Close(), evloop.ErrClosed) {
		t.Error("a closed simulation does not say so")
	}
}
