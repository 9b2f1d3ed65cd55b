package evloop

import (
	"context"
	"sync/atomic"

	"github.com/evloop/evloop/internal/queue"
)

// Submit runs work on the loop's pool and then calls done, which may be nil, on the
// loop. It is for calls that hold a thread, such as file operations and cgo. As many
// run at once as the pool's size, and the rest wait in order.
//
// If ctx ends while the job waits, it is dropped and done gets ctx.Err(). Once work
// has begun, done gets whatever it returns, or a [*PanicError]. The context given
// to work ends with ctx, on [Loop.Close], and when work returns.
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
	outstanding int    // until their done is called
	goroutines  int    // those without a lane
	spare       []*job // collecting them would cost more than running them
}

const maxSpareJobs = 256

func (l *Loop) newJob() *job {
	last := len(l.jobs.spare) - 1
	if last < 0 {
		j := &job{loop: l}
		j.queued.Value = j
		return j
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
		_, err = l.launch(ctx, kind, at, &typedJob[T]{work: work, done: done})
	}
	if err != nil {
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
	loop     *Loop
	lane     *lane // nil for a goroutine of its own
	queued   queue.Node[*job]
	queuedAt instant // on the lane's clock, if the wait for a slot is timed
	ctx      *jobContext
	body     jobBody
	err      error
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

func (j *typedJob[T]) callWork() (err error) {
	j.value, err = j.work(&j.jobContext)
	return err
}

func (j *typedJob[T]) callDone(l *Loop, pc uintptr, err error) {
	if j.done != nil {
		l.invoke(pc, func() { j.done(j.value, err) })
	}
}

func (j *job) start(kind laneKind, at site) (err error) {
	l := j.loop
	waits := false
	if kind == noLane {
		if l.jobs.goroutines >= l.opts.MaxGo {
			return ErrQueueFull
		}
		l.jobs.goroutines++
		go func() {
			defer j.report()
			j.perform()
		}()
	} else {
		j.lane = &l.opts.Pool.lanes[kind]
		if waits, err = j.lane.submit(j, l.opts.Pool.slots(kind)); err != nil {
			return err
		}
	}
	l.jobs.outstanding++
	l.requests.begin(j, at)
	if waits { // otherwise the job's own context is all that is needed
		l.watch(j.ctx.Context, &j.request)
	}
	l.courtesy.ticks = ticksPerClockRead // the job may have no processor but the loop's
	return nil
}

// perform runs off the loop.
func (j *job) perform() {
	if j.err = j.ctx.Context.Err(); j.err != nil {
		return
	}
	returned := false
	defer func() {
		if !returned {
			j.err = newPanicError(recover())
		}
		j.ctx.end()
	}()
	j.err = j.body.callWork()
	returned = true
}

func (j *job) report() { j.loop.enqueue(j) }

func (j *job) cancel(cause error) {
	if j.lane != nil && j.lane.withdraw(j) {
		j.err = cause
		j.report()
	} else {
		j.ctx.end()
	}
}

func (j *job) run(l *Loop) {
	l.requests.end(&j.request)
	l.jobs.outstanding--
	if j.lane == nil {
		l.jobs.goroutines--
	}
	body, err := j.body, j.err
	if len(l.jobs.spare) < maxSpareJobs {
		j.lane, j.queuedAt, j.ctx, j.body, j.err = nil, 0, nil, nil, nil
		l.jobs.spare = append(l.jobs.spare, j)
	}
	body.callDone(l, j.site.pc, err)
}

// jobContext is context.WithCancel, put off until work asks for Done, because most
// jobs never do and it would be most of their cost.
type jobContext struct {
	context.Context
	ended   atomic.Bool
	derived atomic.Pointer[derivedContext]
}

type derivedContext struct {
	context.Context
	cancel context.CancelFunc
}

func (c *jobContext) workContext() *jobContext { return c }

func (c *jobContext) Done() <-chan struct{} { return c.derive().Done() }

func (c *jobContext) Err() error { return c.current().Err() }

func (c *jobContext) Value(key any) any { return c.current().Value(key) }

// current returns the cheapest context that gives the right answers.
func (c *jobContext) current() context.Context {
	if c.ended.Load() || c.derived.Load() != nil {
		return c.derive()
	}
	return c.Context
}

func (c *jobContext) derive() context.Context {
	d := c.derived.Load()
	if d == nil {
		d = new(derivedContext)
		d.Context, d.cancel = context.WithCancel(c.Context)
		if !c.derived.CompareAndSwap(nil, d) {
			d.cancel()
			d = c.derived.Load()
		}
	}
	if c.ended.Load() {
		d.cancel()
	}
	return d.Context
}

func (c *jobContext) end() {
	c.ended.Store(true)
	if d := c.derived.Load(); d != nil {
		d.cancel()
	}
}
