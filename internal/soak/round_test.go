package soak

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop"
)

// ending is the way in which a round's loop comes to its end.
type ending int

const (
	runOut   ending = iota // nothing new starts, and everything must finish
	shutDown               // with a grace period that may or may not suffice
	closeNow
	endings
)

func (e ending) String() string { return [...]string{"running out", "Shutdown", "Close"}[e] }

// round is the life of one loop.
type round struct {
	*soak
	name string
	loop *evloop.Loop

	// Only callbacks use these. They have no lock, so that the race detector also
	// checks that callbacks run one at a time.
	rng      *rand.Rand
	owed     map[string]int
	file     *evloop.File
	intakes  []evloop.Handle // closed to let the loop run out
	open     int             // accepted streams
	children int

	loneTasks, streamTasks taskRation

	addresses     [transports]string
	backends      [transports]string
	conversations sync.Map // by id, until judged
	lastID        atomic.Uint64

	dialling  sync.RWMutex  // keeps peers from dialling a port that has been given up
	over      chan struct{} // closed when nothing new is to start
	cutting   atomic.Bool   // from now on work may be cut off
	gone      chan struct{} // closed when the loop is
	failures  atomic.Int64
	handlers  handlerCount
	connected sync.WaitGroup // every peer's first dial
}

func (s *soak) runRound(n int, rng *rand.Rand, how ending, length time.Duration) {
	r := &round{
		soak: s, name: fmt.Sprintf("seed %d, round %d, ending by %v", *seed, n, how),
		rng: fork(rng), owed: map[string]int{}, over: make(chan struct{}), gone: make(chan struct{}),
	}
	var err error
	r.loop, err = evloop.New(&evloop.Options{
		Logger: slog.New(slog.DiscardHandler), HandshakeTimeout: patience, CloseTimeout: patience,
		OnPanic: func(p *evloop.PanicError) { r.failf("%v\n%s", p, p.Stack) },
	})
	must(s.T, err)
	ctx, cancel := context.WithTimeout(context.Background(), length+patience)
	defer cancel()
	r.loop.Open(ctx, s.blobFile, func(f *evloop.File, err error) { r.file = f; r.check("Open", err) })
	must(s.T, r.loop.Run(ctx))
	r.listen()
	protocols := slices.Concat(r.serveHTTP("HTTP", false), r.serveHTTP("HTTP on the loop", true), []protocol{r.serveMoves()})
	r.startDatagrams()
	r.intakes = append(r.intakes, r.file, r.loop.Every(time.Millisecond, r.startSomething))
	defer r.injectFaults(fork(rng))()

	var peers, others sync.WaitGroup
	r.connected.Add(*conns)
	for range *conns {
		rng := fork(rng)
		peers.Go(func() { r.bePeer(rng) })
	}
	r.startClients(protocols, fork(rng), &peers)
	for range 2 {
		rng := fork(rng)
		others.Go(func() { r.bePoster(rng, how) })
	}
	handOverRNG := fork(rng)
	others.Go(func() { r.handOverUntilOver(handOverRNG) })
	others.Go(func() {
		r.connected.Wait()
		time.Sleep(length)
		r.end(how, upTo(rng, 100*time.Millisecond), &peers)
	})

	if err := r.loop.Run(ctx); ctx.Err() != nil {
		r.failf("the loop is kept alive by %v", r.loop.WhyAlive())
		r.cutting.Store(true)
	} else if how != shutDown || !errors.Is(err, os.ErrDeadlineExceeded) {
		r.check("Run", err)
	}
	if !r.cutting.Load() {
		r.checkEmpty()
	}
	if err := r.loop.Close(); err != nil && (how == runOut || !strings.HasPrefix(err.Error(), "evloop: Close dropped")) {
		r.check("Close", err)
	}
	close(r.gone)
	peers.Wait()
	others.Wait()
	r.handlers.wait()
	r.audit()
	r.count("rounds ended by "+how.String(), 1)
}

func (r *round) end(how ending, grace time.Duration, peers *sync.WaitGroup) {
	r.dialling.Lock()
	close(r.over)
	r.dialling.Unlock()
	r.cutting.Store(how != runOut)
	switch how {
	case shutDown:
		r.loop.Shutdown(grace)
	case closeNow:
		r.loop.Stop()
	default:
		peers.Wait()
		r.check("Post", r.loop.Post(func() {
			for _, h := range r.intakes {
				r.check("Close", h.Close())
			}
		}))
	}
}

func (r *round) isOver() bool {
	select {
	case <-r.over:
		return true
	default:
		return false
	}
}

// checkEmpty looks at a loop that has run out of work, before Close can hide a leak.
func (r *round) checkEmpty() {
	const serverTimers = 8 // the HTTP servers' and WebSocket's own, which need no Close
	st := r.loop.Stats()
	if st.Handles["timer"] <= serverTimers {
		delete(st.Handles, "timer")
	}
	if len(st.Handles) > 0 || st.Requests > 0 || st.Buffered != 0 {
		r.failf("the loop ran out of work with %+v", st)
	}
	const spareBuffers = 16 << 20
	r.checkHeap(r.name, spareBuffers)
}

func (r *round) audit() {
	for kind, n := range r.owed {
		if n != 0 {
			r.failf("%d callbacks of %s never came", n, kind)
		}
	}
	for _, c := range r.conversations.Range { // the server never learnt of these
		r.judge(c.(*conversation))
	}
}

// owe records that a callback must come exactly once. It is to call the result.
func (r *round) owe(kind string) (pay func()) {
	r.owed[kind]++
	paid := false
	return func() {
		if paid {
			r.failf("a callback of %s came twice", kind)
			return
		}
		paid = true
		r.owed[kind]--
		r.count("callbacks of "+kind, 1)
	}
}

// maybeCancelled returns a context that, one time in odds, is cancelled soon.
func (r *round) maybeCancelled(odds int) (ctx context.Context, doomed bool) {
	if r.rng.IntN(odds) > 0 {
		return context.Background(), false
	}
	ctx, cancel := context.WithCancel(context.Background())
	if r.rng.IntN(4) == 0 {
		cancel()
	} else {
		time.AfterFunc(upTo(r.rng, 3*time.Millisecond), cancel)
	}
	return ctx, true
}

func (r *round) count(what string, n int) {
	r.totalsMu.Lock()
	defer r.totalsMu.Unlock()
	r.totals[what] += n
}

func (r *round) failf(format string, args ...any) {
	r.Helper()
	if r.failures.Add(1) <= 10 {
		r.Errorf("%s: %s", r.name, fmt.Sprintf(format, args...))
	}
}

func (r *round) check(what string, err error) {
	if err != nil {
		r.Helper()
		r.failf("%s: %v", what, err)
	}
}

// checkUnlessCut is check for a request that its context or the round's end may cut off.
func (r *round) checkUnlessCut(ctx context.Context, what string, err error) {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		r.count("cancellations", 1)
	} else if !r.cutting.Load() || !errors.Is(err, evloop.ErrClosed) && !errors.Is(err, context.Canceled) {
		r.check(what, err)
	}
}

func (r *round) noteMost(what string, n int) {
	r.totalsMu.Lock()
	defer r.totalsMu.Unlock()
	r.totals[what] = max(r.totals[what], n)
}
