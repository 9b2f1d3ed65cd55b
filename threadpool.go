package evloop

import (
	"cmp"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/evloop/evloop/internal/backoff"
	"github.com/evloop/evloop/internal/queue"
)

const (
	defaultPoolSize = 4
	maxPoolSize     = 1024
	poolSizeEnv     = "UV_THREADPOOL_SIZE"
)

// PoolOptions configures a [Pool]. A zero field means its default; so does an
// unusable value, which is logged.
type PoolOptions struct {
	// Size is how many jobs of one kind run at once, at most 1024. The default is
	// the environment's UV_THREADPOOL_SIZE, or else 4.
	Size int
	// Queue is how many jobs of one kind may wait for a slot. The default is 2^20.
	Queue int
}

// Pool runs the jobs of [Submit] and [Compute]. Each kind of job has its own slots
// and its own first-in, first-out queue, so one kind never delays another.
//
// Loops in one process do best to share a pool. It needs no Close: once its loops
// are closed it has no goroutines.
type Pool struct {
	size  int
	lanes [laneCount]lane

	mu    sync.Mutex
	loops int
}

// laneKind is a kind of job.
type laneKind int

const (
	laneBlocking laneKind = iota
	laneCompute
	laneLookup
	laneCount
	noLane = laneCount // a goroutine of its own
)

// NewPool returns a pool. Nil options mean the defaults.
func NewPool(opts *PoolOptions) *Pool {
	return newPool(*cmp.Or(opts, new(PoolOptions)), slog.Default())
}

func newPool(opts PoolOptions, log *slog.Logger) *Pool {
	for _, err := range []error{
		defaultLimit("PoolOptions.Size", &opts.Size, 0),
		defaultLimit("PoolOptions.Queue", &opts.Queue, 0),
	} {
		if err != nil {
			log.Warn("evloop: using the default for an unusable pool option", "error", err)
		}
	}
	if opts.Size <= 0 {
		opts.Size = poolSizeFromEnv(log)
	}
	if opts.Size > maxPoolSize {
		log.Warn("evloop: pool size is above the maximum", "size", opts.Size, "using", maxPoolSize)
	}
	p := &Pool{size: min(opts.Size, maxPoolSize)}
	for i := range p.lanes {
		p.lanes[i].limit = cmp.Or(max(opts.Queue, 0), defaultQueueLimit)
		p.lanes[i].waits.clock.start = time.Now()
	}
	return p
}

func poolSizeFromEnv(log *slog.Logger) int {
	text := strings.TrimSpace(os.Getenv(poolSizeEnv))
	if text == "" {
		return defaultPoolSize
	}
	// Atoi saturates on overflow, but then does not look at the rest.
	if n, _ := strconv.Atoi(text); n > 0 && strings.Trim(text[1:], "0123456789") == "" {
		return n
	}
	log.Warn("evloop: "+poolSizeEnv+" is not a positive whole number", "value", text, "using", defaultPoolSize)
	return defaultPoolSize
}

// slots returns how many jobs of a kind may run at once.
func (p *Pool) slots(kind laneKind) int {
	if kind == laneCompute {
		// Go's scheduler has no priorities, so the loop is on time only if a
		// processor is left free. GOMAXPROCS can change while the program runs.
		return min(p.size, max(1, runtime.GOMAXPROCS(0)-1))
	}
	return p.size
}

func (p *Pool) attach() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loops++
}

// detach ends the workers with the last loop, by when no job is left.
func (p *Pool) detach() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loops--; p.loops == 0 {
		for i := range p.lanes {
			p.lanes[i].dismiss()
		}
	}
}

// lane is the slots, queue and workers of one kind of job.
//
// At most one worker at a time is on its way to the queue, and it calls the next if
// it leaves work behind. So a burst costs the loop one wake-up, not one per job.
type lane struct {
	mu      backoff.Mutex
	queue   queue.List[*job]
	limit   int
	slots   int
	running int
	called  bool     // a worker is on its way
	resting []worker // most recent last, since its stack is still warm
	leaving bool
	workers sync.WaitGroup
	waits   waitMeter
}

// A worker rests by receiving from its channel.
type worker chan struct{}

// submit queues j, and reports whether it has to wait for a slot.
func (ln *lane) submit(j *job, slots int) (waits bool, err error) {
	ln.mu.Lock()
	ln.slots = slots
	ahead := ln.running + ln.queue.Len() - slots
	if ahead >= ln.limit {
		ln.mu.Unlock()
		return false, ErrQueueFull
	}
	if ahead >= 0 {
		ln.waits.begin(j, ahead == 0)
	}
	ln.queue.PushBack(&j.queued)
	ln.unlockAndCall()
	return ahead >= 0, nil
}

// withdraw takes j out of the queue, unless a worker already has.
func (ln *lane) withdraw(j *job) bool {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	queued := ln.queue.Has(&j.queued)
	if queued {
		ln.queue.Remove(&j.queued)
	}
	return queued
}

func (ln *lane) startable() bool { return ln.queue.Len() > 0 && ln.running < ln.slots }

// unlockAndCall releases the lock and sends for a worker if one is needed.
func (ln *lane) unlockAndCall() {
	if ln.called || !ln.startable() {
		ln.mu.Unlock()
		return
	}
	ln.called = true
	last := len(ln.resting) - 1
	if last < 0 {
		ln.workers.Go(ln.work)
		ln.mu.Unlock()
		return
	}
	w := ln.resting[last]
	ln.resting = ln.resting[:last]
	ln.mu.Unlock()
	w <- struct{}{}
}

// work is a worker's life. It begins as the one that was called.
func (ln *lane) work() {
	w := make(worker, 1)
	var current *job
	defer func() {
		if current != nil { // the job called runtime.Goexit
			ln.mu.Lock()
			ln.running--
			ln.unlockAndCall()
			current.report()
		}
	}()
	for called := true; called; _, called = <-w {
		ln.mu.Lock()
		ln.called = false
		current = ln.takeAndUnlock(w)
		for current != nil {
			current.perform()
			// The slot is given up first, so that done finds it free.
			finished := current
			ln.mu.Lock()
			ln.running--
			current = ln.takeAndUnlock(w)
			finished.report()
		}
	}
}

// takeAndUnlock returns w's next job, or nil if w is now to rest.
func (ln *lane) takeAndUnlock(w worker) *job {
	if !ln.startable() {
		if ln.leaving {
			close(w)
		} else {
			ln.resting = append(ln.resting, w)
		}
		ln.mu.Unlock()
		return nil
	}
	node := ln.queue.Front()
	ln.queue.Remove(node)
	ln.running++
	ln.waits.end(node.Value)
	ln.unlockAndCall()
	return node.Value
}

// dismiss ends the workers and waits for them.
func (ln *lane) dismiss() {
	ln.mu.Lock()
	ln.leaving = true
	for _, w := range ln.resting {
		close(w)
	}
	ln.resting = nil
	ln.mu.Unlock()

	ln.workers.Wait()

	ln.mu.Lock()
	ln.leaving = false
	ln.mu.Unlock()
}
