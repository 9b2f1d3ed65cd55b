package test_test

import (
	"context"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// documentedSlots maps each call in the manual's table to the kind of slot that it needs.
func documentedSlots(t *testing.T) map[string]string {
	t.Helper()
	page, err := os.ReadFile("../docs/pool.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), "## Where each call runs")
	section, _, _ = strings.Cut(section, "\n## ")
	slots := make(map[string]string)
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*`) \\| .* \\| (\\w+) \\|$").FindAllStringSubmatch(section, -1) {
		for call := range strings.SplitSeq(row[1], ", ") {
			slots[strings.Trim(call, "`")] = row[2]
		}
	}
	return slots
}

func errorOnly[T any](done func(error)) func(T, error) { return func(_ T, err error) { done(err) } }

// placementProbes returns, for each call, a function that makes it and reports its end.
func placementProbes(t *testing.T, l *evloop.Loop, resolver *net.Resolver) map[string]func(done func(error)) {
	ctx, name := t.Context(), fileWith(t, []byte("data"))
	f, doomed := openOnLoop(t, l, name, os.O_RDWR), openOnLoop(t, l, name, os.O_RDONLY)
	s, peer := fileDestination(t, l, "tcp")
	download, _ := fileDestination(t, l, "tcp")
	udp, err := l.ListenUDP("udp", "127.0.0.1:0")
	must(t, err)
	nothing := func(context.Context) (int, error) { return 0, nil }
	type end = func(error)
	listen := func(done end) net.Addr {
		ln, err := l.Listen("tcp", "127.0.0.1:0", func(*evloop.Stream) { done(nil) })
		must(t, err)
		return ln.Addr()
	}
	files := make(map[string]*evloop.File) // one each, or the calls would wait for each other
	for _, call := range []string{"ReadAt", "WriteAt", "Read", "Write", "Stat", "Sync"} {
		files[call] = openOnLoop(t, l, name, os.O_RDWR)
	}
	probes := map[string]func(end){
		"Call":       func(done end) { callFromOutside(t, l, done) },
		"NextTick":   func(done end) { l.NextTick(func() { done(nil) }) },
		"Microtask":  func(done end) { l.Microtask(func() { done(nil) }) },
		"Every":      func(done end) { l.Every(time.Millisecond, func() { done(nil) }) },
		"NewPrepare": func(done end) { l.NewPrepare(func() { done(nil) }) },
		"NewIdle": func(done end) {
			var idle *evloop.Hook
			idle = l.NewIdle(func() { done(idle.Close()) })
		},
		"Async":     func(done end) { l.Async(ctx, func(task *evloop.Task) error { return task.Sleep(0) }, done) },
		"Post":      func(done end) { must(t, l.Post(func() { done(nil) })) },
		"Immediate": func(done end) { l.Immediate(func() { done(nil) }) },
		"NewCheck":  func(done end) { l.NewCheck(func() { done(nil) }) },
		"AfterFunc": func(done end) { l.AfterFunc(0, func() { done(nil) }) },
		"Receive":   func(done end) { evloop.Receive(l, countTo(1, 0), func(int) { done(nil) }) },
		"Notify": func(done end) {
			_, err := l.Notify(func(os.Signal) { done(nil) }, testos.SignalNamed(t, "SIGUSR1"))
			must(t, err)
			testos.Signal(t, os.Getpid(), "SIGUSR1")
		},
		"Watch": func(done end) {
			if testos.Portable {
				l.Immediate(func() { done(nil) }) // there is nothing to probe
				return
			}
			r, w, err := os.Pipe()
			must(t, err)
			must(t, w.Close())
			var watcher *evloop.Watcher
			watcher, err = l.Watch(int(r.Fd()), evloop.Readable, func(evloop.Events) {
				must(t, watcher.Close())
				done(r.Close())
			})
			must(t, err)
		},
		"Listen": func(done end) {
			conn, err := net.Dial("tcp", listen(done).String())
			must(t, err)
			must(t, conn.Close())
		},
		"Stream.OnData": func(done end) {
			s.OnData(func(p []byte) int {
				done(nil)
				return len(p)
			})
			_, err := peer.Write([]byte("x"))
			must(t, err)
		},
		"Stream.Write": func(done end) {
			_, err := s.Write([]byte("x"))
			must(t, err)
			s.Flush(done)
		},
		"UDP.SendTo":     func(done end) { udp.SendTo([]byte("x"), udp.LocalAddr(), done) },
		"UDP.OnDatagram": func(done end) { udp.OnDatagram(func(_ []byte, _ netip.AddrPort, err error) { done(err) }) },
		"Spawn": func(done end) {
			child, err := l.Spawn(tool("true"), 0)
			must(t, err)
			child.OnClose(done)
		},
		"Dial":            func(done end) { l.Dial(ctx, "tcp", listen(func(error) {}).String(), errorOnly[*evloop.Stream](done)) },
		"Go":              func(done end) { evloop.Go(ctx, l, nothing, errorOnly[int](done)) },
		"Submit":          func(done end) { evloop.Submit(ctx, l, nothing, errorOnly[int](done)) },
		"Compute":         func(done end) { evloop.Compute(ctx, l, nothing, errorOnly[int](done)) },
		"LookupHost":      func(done end) { l.LookupHost(ctx, resolver, "www.example.test.", errorOnly[[]netip.Addr](done)) },
		"LookupAddr":      func(done end) { l.LookupAddr(ctx, resolver, wwwV4, errorOnly[[]string](done)) },
		"ResolveHost":     func(done end) { l.ResolveHost(ctx, resolver, "www.example.test.", errorOnly[[]netip.Addr](done)) },
		"ResolveAddr":     func(done end) { l.ResolveAddr(ctx, resolver, wwwV4, errorOnly[[]string](done)) },
		"ResolveMX":       func(done end) { l.ResolveMX(ctx, resolver, "example.test.", errorOnly[[]*net.MX](done)) },
		"Stat":            func(done end) { l.Stat(ctx, name, errorOnly[fs.FileInfo](done)) },
		"ReadDir":         func(done end) { l.ReadDir(ctx, ".", errorOnly[[]fs.DirEntry](done)) },
		"ReadFile":        func(done end) { l.ReadFile(ctx, name, errorOnly[[]byte](done)) },
		"WriteFile":       func(done end) { l.WriteFile(ctx, name+"2", nil, 0o600, done) },
		"Open":            func(done end) { l.Open(ctx, name, errorOnly[*evloop.File](done)) },
		"OpenFile":        func(done end) { l.OpenFile(ctx, name, os.O_RDWR, 0, errorOnly[*evloop.File](done)) },
		"File.ReadAt":     func(done end) { files["ReadAt"].ReadAt(ctx, make([]byte, 1), 0, errorOnly[int](done)) },
		"File.WriteAt":    func(done end) { files["WriteAt"].WriteAt(ctx, []byte("x"), 0, errorOnly[int](done)) },
		"File.Read":       func(done end) { files["Read"].Read(ctx, make([]byte, 1), errorOnly[int](done)) },
		"File.Write":      func(done end) { files["Write"].Write(ctx, []byte("x"), errorOnly[int](done)) },
		"File.Stat":       func(done end) { files["Stat"].Stat(ctx, errorOnly[fs.FileInfo](done)) },
		"File.Sync":       func(done end) { files["Sync"].Sync(ctx, done) },
		"Stream.SendFile": func(done end) { download.SendFile(ctx, f, 0, -1, errorOnly[int64](done)) },
		"File.Close": func(done end) {
			doomed.OnClose(done)
			must(t, doomed.Close())
		},
	}
	maps.Copy(probes, taskProbes(t, l))
	maps.Copy(probes, socketProbes(t, l))
	maps.Copy(probes, processProbes(t, l))
	return probes
}

func taskProbes(t *testing.T, l *evloop.Loop) map[string]func(func(error)) {
	type probe = func(done func(error))
	inTask := func(fn func(*evloop.Task) error) probe {
		return func(done func(error)) { l.Async(t.Context(), fn, done) }
	}
	awaiting := func(awaitJob func(*evloop.Task, func(context.Context) (int, error)) (int, error)) probe {
		return inTask(func(task *evloop.Task) error {
			_, err := awaitJob(task, nopWork)
			return err
		})
	}
	timeOut := func(done func(error)) {
		ctx, cancel := l.WithTimeout(t.Context(), time.Nanosecond)
		t.Cleanup(cancel)
		l.OnCancel(ctx, func(error) { done(nil) })
	}
	return map[string]probe{
		"WithTimeout":  timeOut,
		"OnCancel":     timeOut,
		"AwaitGo":      awaiting(evloop.AwaitGo[int]),
		"AwaitSubmit":  awaiting(evloop.AwaitSubmit[int]),
		"AwaitCompute": awaiting(evloop.AwaitCompute[int]),
		"Task.Cancel": func(done func(error)) {
			l.Immediate(l.Async(t.Context(), sleepForAnHour, func(error) { done(nil) }).Cancel)
		},
		"Task.WaitAny": inTask(func(task *evloop.Task) error {
			_, err := task.WaitAny(l.Async(task.Context(), returnAfter(0, nil), nil))
			return err
		}),
		"NewChan": inTask(func(task *evloop.Task) error {
			c := evloop.NewChan[int](l, 0)
			l.Immediate(func() { c.TryRecv() })
			return c.Send(task, 1)
		}),
	}
}

func callFromOutside(t *testing.T, l *evloop.Loop, done func(error)) {
	var caller sync.WaitGroup
	t.Cleanup(caller.Wait)
	caller.Go(func() { _ = l.Call(t.Context(), func() { done(nil) }) }) // a failure leaves the probe unfinished
}

func TestCallsRunWhereTheManualSays(t *testing.T) {
	testos.NeedUnix(t, "the signals and the shell that some probes use")
	slots := documentedSlots(t)
	for _, full := range []string{"blocking", "compute", "lookup"} {
		t.Run(full, func(t *testing.T) {
			l := oneSlotLoop(t, 0)
			resolver, _ := newNameServer(t)
			probes := placementProbes(t, l, resolver)
			if got, want := slices.Sorted(maps.Keys(probes)), slices.Sorted(maps.Keys(slots)); !slices.Equal(got, want) {
				t.Fatalf("there are probes for %v, and rows for %v", got, want)
			}

			ctx, free := context.WithCancel(t.Context())
			defer free()
			started := make(chan struct{}, 100)
			block := func(ctx context.Context) (int, error) {
				started <- struct{}{}
				<-ctx.Done()
				return 0, ctx.Err()
			}
			switch full {
			case "blocking":
				evloop.Submit(ctx, l, block, nil)
			case "compute":
				evloop.Compute(ctx, l, block, nil)
			case "lookup":
				l.LookupHost(ctx, &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
					_, err := block(ctx)
					return nil, err
				}}, "hang.example.test.", nil)
			}
			await(t, started)

			unfinished, held := maps.Clone(slots), 0
			for call, probe := range probes {
				if slots[call] == full {
					held++
				}
				probe(func(err error) {
					if err != nil {
						t.Errorf("%s: %v", call, err)
					} else if slots[call] == full && ctx.Err() == nil {
						t.Errorf("%s finished without a slot", call)
					}
					delete(unfinished, call)
				})
			}
			runDownTo := func(n int) {
				check := l.NewPrepare(func() {
					if len(unfinished) <= n {
						l.Stop()
					}
				})
				defer check.Stop()
				timeout, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if err := l.Run(timeout); err != nil {
					t.Fatalf("%v, with these unfinished: %v", err, unfinished)
				}
			}
			runDownTo(held)
			pool := l.Stats().Pool
			queued := map[string]int{"blocking": pool.Blocking.Queued, "compute": pool.Compute.Queued, "lookup": pool.Lookup.Queued}
			if queued[full] != held {
				t.Errorf("%d jobs wait for a slot, but the manual has %d", queued[full], held)
			}
			free()
			runDownTo(0)
		})
	}
}
