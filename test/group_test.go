package test_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/oserr"
	"github.com/evloop/evloop/internal/testos"
)

// greeters is a group whose loops send each client their id, and then echo.
type greeters struct {
	*evloop.Group
	t       *testing.T
	addr    net.Addr
	crashes chan error
	setUps  chan int
}

type groupListen func(l *evloop.Loop, id int, accept func(*evloop.Stream)) (*evloop.Listener, error)

func listenOnAnyPort(l *evloop.Loop, _ int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
	return l.Listen("tcp", "127.0.0.1:0", accept)
}

func startGreeters(t *testing.T, loops int, listen groupListen) *greeters {
	t.Helper()
	checkLeaks(t)
	g := &greeters{t: t, crashes: make(chan error, 100), setUps: make(chan int, 100)}
	var err error
	g.Group, err = evloop.NewGroup(&evloop.GroupOptions{Loops: loops, OnCrash: func(_ int, err error) { g.crashes <- err }})
	must(t, err)
	must(t, g.Start(func(l *evloop.Loop, id int) error {
		ln, err := listen(l, id, func(s *evloop.Stream) {
			s.OnClose(func(error) {})
			l.Async(t.Context(), func(*evloop.Task) error {
				conn := s.Conn()
				defer conn.Close()
				fmt.Fprint(conn, id)
				_, err := io.Copy(conn, conn)
				return err
			}, nil)
		})
		if err == nil {
			if g.addr == nil {
				g.addr = ln.Addr()
			}
			g.setUps <- id
		}
		return err
	}))
	for range loops {
		<-g.setUps
	}
	t.Cleanup(func() {
		g.Shutdown(0)
		_ = g.wait()
	})
	return g
}

func (g *greeters) wait() error {
	result := make(chan error, 1)
	go func() { result <- g.Wait() }()
	return await(g.t, result)
}

func (g *greeters) dial() net.Conn { return dialPatiently(g.t, g.addr) }

func (g *greeters) greeting(conn net.Conn) string {
	g.t.Helper()
	id := make([]byte, 1)
	_, err := conn.Read(id)
	must(g.t, err)
	return string(id)
}

// wantGreetings connects one client after another, and leaves them connected.
func (g *greeters) wantGreetings(ids ...string) {
	g.t.Helper()
	var got trace
	for range ids {
		got.add(g.greeting(g.dial()))
	}
	got.want(g.t, ids...)
}

func (g *greeters) crash(id int) {
	must(g.t, g.Loop(id).Post(func() { panic(io.ErrNoProgress) }))
	wantErr(g.t, await(g.t, g.crashes), io.ErrNoProgress)
}

// block keeps a loop in a callback until release is called.
func (g *greeters) block(id int) (release func()) {
	gate := make(chan struct{})
	must(g.t, g.Loop(id).Post(func() {
		gate <- struct{}{}
		<-gate
	}))
	await(g.t, gate)
	release = sync.OnceFunc(func() { close(gate) })
	g.t.Cleanup(release)
	return release
}

func (g *greeters) awaitRefusal() {
	testos.NeedSockets(g.t)
	g.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		conn, err := net.Dial(g.addr.Network(), g.addr.String())
		if errors.Is(oserr.Match(err), syscall.ECONNREFUSED) {
			return
		} else if err == nil {
			_ = conn.Close()
		}
	}
	g.t.Fatal("the port is still open")
}

func TestGroupDealsConnectionsInTurn(t *testing.T) {
	t.Run("tcp", func(t *testing.T) { startGreeters(t, 3, listenOnAnyPort).wantGreetings("0", "1", "2", "0") })
	t.Run("unix", func(t *testing.T) {
		path := unixSocketPath(t)
		g := startGreeters(t, 2, func(l *evloop.Loop, _ int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
			return l.Listen("unix", path, accept)
		})
		g.wantGreetings("0", "1", "0")
		g.Shutdown(0)
		wantErr(t, g.wait(), os.ErrDeadlineExceeded)
		_, err := os.Stat(path)
		wantErr(t, err, os.ErrNotExist)
	})
	t.Run("TLS on a given listener", func(t *testing.T) {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		g := startGreeters(t, 2, func(l *evloop.Loop, _ int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
			return l.ServeTLS(socket, taskIdentity().Server(), accept)
		})
		var got trace
		for range 3 {
			got.add(g.greeting(tlsClientOf(g.dial())))
		}
		got.want(t, "0", "1", "0")
	})
}

func TestGroupDealsABurstEvenlyToALoopThatIsLate(t *testing.T) {
	// A loop that is late by a quarter of a second may count as stalled, so an attempt
	// that a busy machine stretches that far is made again.
	const clients, stall = 41, 250 * time.Millisecond
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		g := startGreeters(t, 2, listenOnAnyPort)
		release, began := g.block(1), time.Now()
		conns := make([]net.Conn, clients)
		for i := range conns {
			conns[i] = g.dial()
		}
		got := g.greeting(conns[clients-1])
		release()
		for _, conn := range conns[:clients-1] {
			got += g.greeting(conn)
		}
		if n := strings.Count(got, "1"); n == clients/2 {
			return
		} else if time.Since(began) < stall {
			t.Fatalf("the late loop got %d of %d connections", n, clients)
		}
	}
	t.Fatal("the late loop never got its share")
}

func TestGroupTakesConnectionsBackFromAStuckLoop(t *testing.T) {
	g := startGreeters(t, 2, listenOnAnyPort)
	release := g.block(0)
	g.wantGreetings("1", "1", "1")
	release()
	must(t, g.Loop(0).Call(t.Context(), nop))
	g.wantGreetings("0", "1")
}

func TestGroupKeepsClientsWaitingWhileEveryLoopIsFull(t *testing.T) {
	g := startGreeters(t, 2, func(l *evloop.Loop, id int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
		ln, err := listenOnAnyPort(l, id, accept)
		if err == nil {
			ln.SetMaxConns(1)
		}
		return ln, err
	})
	g.wantGreetings("0")
	current := g.dial()
	got := trace{g.greeting(current)}
	for _, next := range []net.Conn{g.dial(), g.dial(), g.dial()} {
		must(t, current.Close())
		got.add(g.greeting(next))
		current = next
	}
	got.want(t, "1", "1", "1", "1")
	unserved := g.dial()
	g.Shutdown(0)
	wantErr(t, readOneByte(unserved), syscall.ECONNRESET)
}

func TestGroupLoopThatListensTwiceGetsTwoPorts(t *testing.T) {
	var first [2]net.Addr
	g := startGreeters(t, 2, func(l *evloop.Loop, id int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
		ln, err := listenOnAnyPort(l, id, accept)
		if err != nil {
			return nil, err
		}
		first[id] = ln.Addr()
		return listenOnAnyPort(l, id, accept)
	})
	if first[0].String() != first[1].String() || first[0].String() == g.addr.String() {
		t.Errorf("the first addresses are %v, and the second %v", first, g.addr)
	}
}

func TestGroupReplacesADeadLoopWithBackOffAndKeepsItsPort(t *testing.T) {
	var attempts []time.Time
	g := startGreeters(t, 1, func(l *evloop.Loop, id int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
		ln, err := listenOnAnyPort(l, id, accept)
		if attempts = append(attempts, time.Now()); len(attempts) == 2 {
			panic(io.ErrShortWrite)
		}
		return ln, err
	})
	dead, victim := g.Loop(0), g.dial()
	g.greeting(victim)
	g.crash(0)
	g.wantGreetings("0")
	await(t, g.setUps)
	wantErr(t, await(t, g.crashes), io.ErrShortWrite)
	if first, second := attempts[1].Sub(attempts[0]), attempts[2].Sub(attempts[1]); first < 50*time.Millisecond || second < 100*time.Millisecond {
		t.Errorf("the delays were %v and %v", first, second)
	}
	wantErr(t, dead.Post(nop), evloop.ErrClosed)
	if readOneByte(victim) == nil {
		t.Error("the dead loop's connection is still served")
	}
}

func TestGroupLosesOnlyTheDeadLoopsConnectionsUnderLoad(t *testing.T) {
	const clients, deaths = 4, 2
	g := startGreeters(t, 2, listenOnAnyPort)
	var failures atomic.Int32
	var done atomic.Bool
	var load sync.WaitGroup
	for range clients {
		load.Go(func() {
			for ; !done.Load(); time.Sleep(time.Millisecond) {
				conn, err := net.Dial("tcp", g.addr.String())
				if err == nil {
					err = errors.Join(conn.SetDeadline(time.Now().Add(patience)), readOneByte(conn), conn.Close())
				}
				if errors.Is(err, os.ErrDeadlineExceeded) || err != nil && failures.Add(1) > clients*deaths {
					t.Error(err)
					return
				}
			}
		})
	}
	for id := range deaths {
		g.crash(id)
		await(t, g.setUps)
	}
	done.Store(true)
	load.Wait()
	wantMention(t, g.greeting(g.dial())+g.greeting(g.dial()), "0", "1")
}

func TestGroupClosesAPortWhoseLastLoopHasEnded(t *testing.T) {
	g := startGreeters(t, 2, func(l *evloop.Loop, id int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
		ln, err := listenOnAnyPort(l, id, accept)
		if err == nil && id == 1 {
			l.Hold()
			err = ln.Close()
		}
		return ln, err
	})
	g.wantGreetings("0", "0")
	g.Loop(0).Stop()
	g.awaitRefusal()
}

func TestGroupShutsDownAsOne(t *testing.T) {
	g := startGreeters(t, 3, listenOnAnyPort)
	conns := []net.Conn{g.dial(), g.dial()}
	for _, conn := range conns {
		g.greeting(conn)
	}
	g.crash(2)
	g.Shutdown(longGrace)
	g.awaitRefusal()
	for _, conn := range conns {
		must(t, errors.Join(sendAndEnd(conn, "last"), expectText(conn, "last")))
	}
	must(t, g.wait())
}

func TestGroupShutdownServesTheClientsThatWaitedForALoop(t *testing.T) {
	testos.NeedDescriptorCount(t)
	for name, maxConns := range map[string]int{"at once": 0, "within the cap": 1} {
		t.Run(name, func(t *testing.T) {
			var previous [2]*evloop.Stream
			g := startGreeters(t, 2, func(l *evloop.Loop, id int, accept func(*evloop.Stream)) (*evloop.Listener, error) {
				ln, err := listenOnAnyPort(l, id, func(s *evloop.Stream) {
					accept(s)
					if maxConns == 1 && previous[id] != nil && previous[id].Control(func(int) error { return nil }) == nil {
						t.Error("the cap was exceeded")
					}
					previous[id] = s
				})
				if err == nil {
					ln.SetMaxConns(maxConns)
				}
				return ln, err
			})
			releases := []func(){g.block(0), g.block(1)}
			before := testos.OpenDescriptors(t)
			conns := make([]net.Conn, 140) // more than the loops take in a turn
			for i := range conns {
				conns[i] = g.dial()
			}
			// On a slow machine the loops count as stalled, and the last clients are never accepted.
			accepted := 0
			for deadline := time.Now().Add(time.Second); accepted < len(conns) && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
				accepted = min(testos.OpenDescriptors(t)-before-len(conns), len(conns))
			}
			if accepted <= 0 {
				t.Fatal("no client was accepted")
			}
			g.Shutdown(longGrace)
			var clients sync.WaitGroup
			for _, conn := range conns[:accepted] {
				clients.Go(func() { wantErr(t, errors.Join(readOneByte(conn), conn.Close()), nil) })
			}
			for _, release := range releases {
				release()
			}
			clients.Wait()
			must(t, g.wait())
		})
	}
}

func TestGroupReportsALoopThatDiesWhileShuttingDown(t *testing.T) {
	checkLeaks(t)
	logger, logged := textLogger()
	g, err := evloop.NewGroup(&evloop.GroupOptions{Loops: 1, Options: evloop.Options{Logger: logger}})
	must(t, err)
	g.Shutdown(longGrace)
	must(t, g.Start(func(l *evloop.Loop, _ int) error {
		l.OnShutdown(func() { panic(io.ErrNoProgress) })
		return nil
	}))
	wantErr(t, g.Wait(), io.ErrNoProgress)
	wantMention(t, logged, "died", "id=0", t.Name())
}

func TestGroupHasALoopPerProcessorAndOnePool(t *testing.T) {
	checkLeaks(t)
	g, err := evloop.NewGroup(nil)
	must(t, err)
	var posts atomic.Int32
	setup := func(_ *evloop.Loop, id int) error { return g.Loop((id + 1) % g.Len()).Post(func() { posts.Add(1) }) }
	must(t, g.Start(setup))
	wantErr(t, g.Start(setup), evloop.ErrRunning)
	must(t, g.Wait())
	if n := int(posts.Load()); n != runtime.GOMAXPROCS(0) {
		t.Errorf("%d loops got a post", n)
	}

	t.Setenv("UV_THREADPOOL_SIZE", "1")
	g, err = evloop.NewGroup(&evloop.GroupOptions{Loops: 2})
	must(t, err)
	var tr trace // the one slot orders the jobs
	bothQueued := make(chan struct{})
	must(t, g.Start(func(l *evloop.Loop, id int) error {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) {
			if id == 0 {
				<-bothQueued
			}
			tr.add(fmt.Sprint(id))
			return 0, nil
		}, func(int, error) {})
		return nil
	}))
	runtime.Gosched()
	close(bothQueued)
	must(t, g.Wait())
	tr.want(t, "0", "1")
}

func TestGroupThatFailsToStartLeavesNothing(t *testing.T) {
	checkLeaks(t)
	_, err := evloop.NewGroup(&evloop.GroupOptions{Loops: -1})
	wantMention(t, err, "Loops")
	g, err := evloop.NewGroup(&evloop.GroupOptions{Options: evloop.Options{MaxPosts: -1}})
	must(t, err)
	wantMention(t, g.Start(func(*evloop.Loop, int) error { return nil }), "MaxPosts")

	g, err = evloop.NewGroup(&evloop.GroupOptions{Loops: 3})
	must(t, err)
	err = g.Start(func(l *evloop.Loop, id int) error {
		ln, err := listenOnAnyPort(l, id, func(*evloop.Stream) {})
		if err == nil && id == 1 {
			_, err = l.Listen("tcp", ln.Addr().String(), func(*evloop.Stream) {})
		}
		return err
	})
	wantMention(t, err, "loop 1")
	wantErr(t, err, syscall.EADDRINUSE)
	wantErr(t, g.Wait(), syscall.EADDRINUSE)
}
