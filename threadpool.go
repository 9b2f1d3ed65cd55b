package evloop

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/cancellation"
	"github.com/evloop/evloop/internal/lanes"
	"github.com/evloop/evloop/internal/transport"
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
	lanes [laneCount]*lanes.Lane

	handshakes transport.Slots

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

// Submit runs work on the loop's pool and then calls done, which may be nil, on the
// loop. It is for calls that hold a thread, such as file operations and cgo. As many
// run at once as the pool's size, and the rest wait in order.
//
// If ctx ends while the job waits, it is dropped and done gets ctx.Err(). Once work
// has begun, done gets whatever it returns, or a [*PanicError]. The context given
// to work ends with ctx, on [Loop.Close], and when work returns. Without a done, an
// error other than a cancellation goes to [Options.Logger].
func Submit[T any](ctx context.Context, l *Loop, work func(context.Context) (T, error), done func(T, error)) {
	startJob(ctx, l, laneBlocking, jobSite("Submit", work, done), work, done)
}

// Compute is [Submit] for CPU work such as hashing and compression. It has slots of
// its own: the pool's size, but at most GOMAXPROCS-1 and at least 1, so that the
// loop keeps a processor.
func Compute[T any](ctx context.Context, l *Loop, work func(context.Context) (T, error), done func(T, error)) {
	startJob(ctx, l, laneCompute, jobSite("Compute", work, done), work, done)
}

// Go is [Submit] for Go code that waits on the network, such as database/sql and
// net/http. Each call gets a goroutine and takes no slot.
func Go[T any](ctx context.Context, l *Loop, work func(context.Context) (T, error), done func(T, error)) {
	startJob(ctx, l, noLane, jobSite("Go", work, done), work, done)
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
		p.lanes[i] = lanes.New(cmp.Or(max(opts.Queue, 0), defaultQueueLimit))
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
	p.loops--
	if p.loops == 0 {
		for _, lane := range p.lanes {
			lane.Dismiss()
		}
	}
}

// jobSite names a job after done, or after work if there is no done.
func jobSite[T any](where string, work func(context.Context) (T, error), done func(T, error)) site {
	require(work != nil, where, "work callback")
	if done == nil {
		return site{where, funcPC(work)}
	}
	return site{where, funcPC(done)}
}

// jobState is what a loop knows of its jobs.
type jobState struct {
	goroutines atomic.Int64 // those without a lane
	spare      []*job       // collecting them would cost more than running them
}

const maxSpareJobs = 256

func (l *Loop) newJob() *job {
	last := len(l.jobs.spare) - 1
	if last < 0 {
		return &job{loop: l}
	}
	j := l.jobs.spare[last]
	l.jobs.spare[last] = nil
	l.jobs.spare = l.jobs.spare[:last]
	return j
}

// startJob starts a job of any kind. The site's kind is the name of the public call.
func startJob[T any](ctx context.Context, l *Loop, kind laneKind, at site, work func(context.Context) (T, error), done func(T, error)) {
	err := l.checkStart(ctx, at.kind)
	if err == nil {
		_, err = l.launch(ctx, kind, at, newTypedJob(at, work, done))
	}
	switch {
	case err == nil:
	case done == nil:
		l.logRefusal(at, err)
	default:
		failRequest(l, done, err)
	}
}

// launch starts a job that has not been refused. The job is valid until body's callDone.
func (l *Loop) launch(ctx context.Context, kind laneKind, at site, body jobBody) (*job, error) {
	j := l.newJob()
	j.body, j.ctx = body, body.workContext()
	j.ctx.Context = ctx
	return j, j.start(kind, at)
}

// job is the part of a job that does not depend on its result's type.
type job struct {
	request
	loop  *Loop
	lane  *lanes.Lane // nil for a goroutine of its own
	entry lanes.Entry
	ctx   *jobContext
	body  jobBody
	err   error
}

// A jobBody is a job's one allocation, and embeds its jobContext. Unlike the job it
// cannot be reused, since work may keep that.
type jobBody interface {
	workContext() *jobContext
	callWork() error
	callDone(l *Loop, pc uintptr, err error)
}

type typedJob[T any] struct {
	jobContext
	work  func(context.Context) (T, error)
	done  func(T, error)
	value T
}

func newTypedJob[T any](at site, work func(context.Context) (T, error), done func(T, error)) jobBody {
	if done == nil {
		return &unclaimedJob[T]{typedJob[T]{work: work}, at}
	}
	return &typedJob[T]{work: work, done: done}
}

func (j *typedJob[T]) callWork() (err error) {
	j.value, err = j.work(&j.jobContext)
	return err
}

func (j *typedJob[T]) callDone(l *Loop, pc uintptr, err error) {
	l.invoke(pc, func() { j.done(j.value, err) })
}

// unclaimedJob is a job with no done, whose failure goes to the log.
type unclaimedJob[T any] struct {
	typedJob[T]
	at site
}

func (j *unclaimedJob[T]) callDone(l *Loop, _ uintptr, err error) {
	if isFailure(j.Context, err) {
		l.logFailure(j.at, err)
	}
}

func (j *job) start(kind laneKind, at site) error {
	l := j.loop
	if kind != noLane {
		j.lane = l.opts.Pool.lanes[kind]
	} else if l.jobs.goroutines.Load() < int64(l.opts.MaxGo) {
		l.jobs.goroutines.Add(1)
	} else {
		return ErrQueueFull
	}
	waits := false
	switch {
	case l.sim != nil:
		l.sim.host.StartJob(simulatedJob{j})
	case kind == noLane:
		go func() {
			defer j.Report()
			j.Perform()
		}()
	default:
		var accepted bool
		accepted, waits = j.lane.Submit(&j.entry, j, l.opts.Pool.slots(kind))
		if !accepted {
			return ErrQueueFull
		}
	}
	l.pinClock()
	l.requests.begin(j, at)
	if waits { // otherwise the job's own context is all that is needed
		l.watch(j.ctx.Context, &j.request)
	}
	l.yieldSoon() // the job may have no processor but the loop's
	return nil
}

// Perform runs off the loop.
func (j *job) Perform() {
	j.err = j.ctx.Context.Err()
	if j.err != nil {
		return
	}
	catch(func() { j.err = j.body.callWork() }, func(panicked *PanicError) {
		if panicked != nil {
			j.err = panicked
		}
		j.ctx.End()
	})
}

// Report hands the job back to its loop.
func (j *job) Report() { j.loop.enqueue(j) }

func (j *job) cancel(cause error) {
	withdrawn := j.lane != nil && j.lane.Withdraw(&j.entry)
	if withdrawn {
		j.err = cause
		j.Report()
	} else {
		j.ctx.End()
	}
}

func (j *job) run(l *Loop) {
	l.requests.end(&j.request)
	l.unpinClock()
	if j.lane == nil {
		l.jobs.goroutines.Add(-1)
	}
	body, err := j.body, j.err
	if len(l.jobs.spare) < maxSpareJobs {
		j.lane, j.ctx, j.body, j.err = nil, nil, nil, nil
		l.jobs.spare = append(l.jobs.spare, j)
	}
	body.callDone(l, j.site.pc, err)
}

// jobContext is the context that a job's work gets.
type jobContext struct{ cancellation.Lazy }

func (c *jobContext) workContext() *jobContext { return c }

// Deadline leaves out those in virtual time, since work follows the real clock.
func (c *jobContext) Deadline() (time.Time, bool) { return cancellation.RealDeadline(c.Context) }
