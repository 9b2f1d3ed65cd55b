package test_test

import (
	"context"
	"log"
	"log/slog"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

// wantSlots checks that exactly n jobs of a kind run at once on l, and closes l.
func wantSlots(t *testing.T, l *evloop.Loop, start jobStarter, n int) {
	t.Helper()
	for range n {
		startBlocker(t.Context(), t, l, start, nil)
	}
	var tr trace
	start(t.Context(), l, nopWork, tr.jobResult())
	// A job of another kind overtakes it, which gives a free slot time to show.
	evloop.Go(t.Context(), l, nopWork, func(int, error) { l.Stop() })
	run(t, l)
	must(t, l.Close())
	tr.want(t, "0 "+evloop.ErrClosed.Error())
}

func TestPoolSizeComesFromTheEnvironment(t *testing.T) {
	for _, c := range []struct {
		value  string
		size   int
		logged bool
	}{
		{"", 4, false}, {"2", 2, false}, {" 7\r\n", 7, false}, {"1024", 1024, false},
		{"many", 4, true}, {"0", 4, true}, {"-3", 4, true}, {"2.5", 4, true},
		{"99999999999999999999", 1024, true},
	} {
		t.Run(c.value, func(t *testing.T) {
			t.Setenv("UV_THREADPOOL_SIZE", c.value)
			logger, logged := textLogger()
			wantSlots(t, newLoop(t, &evloop.Options{Logger: logger}), evloop.Submit[int], c.size)
			if logged.Len() > 0 != c.logged {
				t.Errorf("logged %q", logged)
			}
		})
	}
}

func TestPoolSizeOptionOverridesTheEnvironment(t *testing.T) {
	t.Setenv("UV_THREADPOOL_SIZE", "9")
	wantSlots(t, newLoopWithSlots(t, 2), evloop.Submit[int], 2)
}

func TestNegativePoolOptionsAreLoggedAndMeanTheDefaults(t *testing.T) {
	t.Setenv("UV_THREADPOOL_SIZE", "")
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged) // where the default slog.Logger writes
	pool := evloop.NewPool(&evloop.PoolOptions{Size: -1, Queue: -1})
	wantMention(t, &logged, slog.LevelWarn.String(), "PoolOptions.Size", "PoolOptions.Queue")
	wantSlots(t, newLoop(t, &evloop.Options{Pool: pool}), evloop.Submit[int], 4)
}

func TestComputeLeavesTheLoopAProcessor(t *testing.T) {
	testos.SkipIf(t, testos.Wasm, "WebAssembly has one processor")
	for processors, slots := range map[int]int{1: 1, 3: 2, 8: 4} {
		useProcessors(t, processors)
		wantSlots(t, newLoopWithSlots(t, 4), evloop.Compute[int], slots)
	}
}

func TestOneKindOfJobNeverDelaysAnother(t *testing.T) {
	l := newLoopWithSlots(t, 1)
	for _, start := range []jobStarter{evloop.Compute[int], evloop.Submit[int], evloop.Go[int]} {
		startBlocker(t.Context(), t, l, start, nil) // fails unless the job begins
	}
}

func TestJobsStartInTheOrderSubmitted(t *testing.T) {
	l := newLoopWithSlots(t, 1)
	var started []int
	for i := range 1000 {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) {
			started = append(started, i)
			return 0, nil
		}, nil)
	}
	run(t, l)
	if len(started) != 1000 || !slices.IsSorted(started) {
		t.Errorf("started %v", started)
	}
}

func TestFullPoolQueueRefusesThroughDone(t *testing.T) {
	l := newLoop(t, &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1, Queue: 2})})
	ctx, cancel := context.WithCancel(t.Context())
	startBlocker(ctx, t, l, evloop.Submit[int], nil)
	var tr trace
	for range 3 {
		evloop.Submit(t.Context(), l, nopWork, tr.jobResult())
	}
	tr.want(t)
	cancel()
	run(t, l)
	tr.want(t, "0 "+evloop.ErrQueueFull.Error(), "0 <nil>", "0 <nil>")
}

func TestJobsThatBlockInTheKernelTakeFewThreads(t *testing.T) {
	const size, jobs = 4, 20_000
	l := newLoopWithSlots(t, size)
	r, w := testos.Pipe(t)
	defer r.Close()
	defer w.Close()
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()
	var blocked atomic.Int64
	full := make(chan struct{})
	read := 0
	for range jobs {
		evloop.Submit(t.Context(), l, func(context.Context) (int, error) {
			if blocked.Add(1) == size {
				close(full)
			}
			return r.Read(make([]byte, 1))
		}, func(n int, _ error) { read += n })
	}
	await(t, full)
	if n := blocked.Load(); n != size {
		t.Errorf("%d jobs are blocked, want %d", n, size)
	}
	written := make(chan error, 1)
	go func() {
		_, err := w.Write(make([]byte, jobs))
		written <- err
	}()
	run(t, l)
	must(t, await(t, written))
	if read != jobs {
		t.Errorf("%d jobs read their byte, want %d", read, jobs)
	}
	// The scheduler may also add a thread for each processor.
	if added := threads.Count() - before; added > 2*size+runtime.GOMAXPROCS(0) {
		t.Errorf("%d threads were started", added)
	}
}

func TestSharedPoolOutlivesEachOfItsLoops(t *testing.T) {
	opts := &evloop.Options{Pool: evloop.NewPool(&evloop.PoolOptions{Size: 1})}
	var tr trace
	a, b := newLoop(t, opts), newLoop(t, opts)
	startBlocker(t.Context(), t, a, evloop.Submit[int], nil)
	evloop.Submit(t.Context(), b, nopWork, tr.jobResult())
	must(t, b.RunNoWait())
	tr.want(t)
	must(t, a.Close())
	run(t, b)
	must(t, b.Close())

	c := newLoop(t, opts)
	evloop.Submit(t.Context(), c, nopWork, tr.jobResult())
	run(t, c)
	tr.want(t, "0 <nil>", "0 <nil>")
}
