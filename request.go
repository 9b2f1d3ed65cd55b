package evloop

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/evloop/evloop/internal/cancellation"
	"github.com/evloop/evloop/internal/queue"
)

// A request is unfinished work that keeps the loop alive. It is embedded in its
// owner, which calls begin, optionally watch, and end, all on the loop.
type request struct {
	node         queue.Node[requestOwner] // with a value while it is in flight
	subscription cancellation.Subscription
	site         site
}

type requestOwner interface {
	asRequest() *request
	// cancel makes the request finish soon, without another poll. It runs no
	// callback, and may be called more than once.
	cancel(cause error)
}

func (r *request) asRequest() *request { return r }

// inFlight reports whether the request has begun and not ended.
func (r *request) inFlight() bool { return r.node.Value != nil }

// watchedRequest is a request as its context's subscriber.
type watchedRequest request

func (r *watchedRequest) Cancel(err error) { r.node.Value.cancel(err) }

// A keepAlive is a request with no result. It keeps the loop alive, and Loop.Close
// waiting, while its handle has something left to finish. Cancelling it aborts the handle.
type keepAlive struct {
	request
	owner resource
}

func (k *keepAlive) cancel(cause error) { k.owner.abort(cause) }

// start begins the request, unless it is in flight.
func (k *keepAlive) start(owner resource, at site) {
	if !k.inFlight() {
		k.owner = owner
		owner.base().loop.requests.begin(k, at)
	}
}

// stop ends the request, if it is in flight.
func (k *keepAlive) stop() {
	if k.inFlight() {
		k.owner.base().loop.requests.end(&k.request)
	}
}

// requestSet is a loop's unfinished requests, and what can cancel them.
type requestSet struct {
	queue.List[requestOwner] // in the order begun
	contexts                 cancellation.Watcher
	timeouts                 queue.List[*timeout]
	cutOffs                  int // counts the calls of cancelRequests
}

// WithTimeout is [context.WithTimeout] on the loop's clock, which may be virtual. Once d has
// passed the context's error is [context.DeadlineExceeded], and the loop cancels the requests
// and tasks that have it, or a context derived from it, in the same tick.
//
// The timeout does not keep the loop alive, and passes only while the loop runs. [Loop.Close]
// cancels the context. Any goroutine may use the context and call cancel.
func (l *Loop) WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	require(ctx != nil, "WithTimeout", "context")
	l.checkOwner("WithTimeout")
	t := &timeout{loop: l}
	t.ctx.Init(&l.requests.contexts, ctx, l.Now().Add(d))
	switch {
	case !l.isOpen() || ctx.Err() != nil:
		t.ctx.End()
	case d <= 0:
		t.expire()
	default:
		t.start(ctx, d)
	}
	return &t.ctx, t.release
}

// OnCancel calls fn on the loop with ctx.Err() once ctx has ended, as a microtask, unless stop
// is called first. It is how a wait written by hand for [Await] hears that its task was
// cancelled. It does not keep the loop alive. Stop, which is for the loop too, reports
// whether it prevented the call; until then ctx holds on to fn.
func (l *Loop) OnCancel(ctx context.Context, fn func(error)) (stop func() bool) {
	require(ctx != nil, "OnCancel", "context")
	require(fn != nil, "OnCancel", "callback")
	l.checkOwner("OnCancel")
	c := &cancelCallback{loop: l, fn: fn}
	if err := ctx.Err(); err != nil {
		c.Cancel(err)
	} else if !l.isClosed() {
		l.requests.contexts.Subscribe(ctx, &c.subscription, c)
	}
	return c.stop
}

// checkStart returns why a request, started by the function called where, must not
// begin, or nil. Hand the error to failRequest.
func (l *Loop) checkStart(ctx context.Context, where string) error {
	require(ctx != nil, where, "context")
	l.checkOwner(where)
	switch l.stage {
	case stageClosed:
		panic("evloop: " + where + " on a closed loop")
	case stageClosing:
		return ErrClosed
	}
	return ctx.Err()
}

// failRequest completes a request that never began.
func failRequest[T any](l *Loop, done func(T, error), err error) {
	if done == nil {
		l.logRefusal(site{kind: "a request"}, err)
		return
	}
	allowed := l.allowWork()
	if allowed {
		var zero T
		l.enqueue(step(func() { l.invoke(funcPC(done), func() { done(zero, err) }) }))
	}
}

// logRefusal is logUnclaimed for a request that never began. On an open loop, ErrClosed
// then means that its handle was closed already, which is no cancellation.
func (l *Loop) logRefusal(at site, err error) {
	if errors.Is(err, ErrClosed) && l.isOpen() {
		l.logFailure(at, err)
	} else {
		l.logUnclaimed(at, err)
	}
}

// withoutResult adapts a done that takes only an error. Nil stays nil.
func withoutResult(done func(error)) func(struct{}, error) {
	if done == nil {
		return nil
	}
	return func(_ struct{}, err error) { done(err) }
}

func (s *requestSet) begin(owner requestOwner, at site) {
	r := owner.asRequest()
	r.node.Value, r.site = owner, at
	s.PushBack(&r.node)
}

func (s *requestSet) end(r *request) {
	r.subscription.Stop()
	s.Remove(&r.node)
	r.node.Value = nil
}

// watch makes the end of ctx cancel r, which has begun.
func (l *Loop) watch(ctx context.Context, r *request) {
	l.requests.contexts.Subscribe(ctx, &r.subscription, (*watchedRequest)(r))
}

// postCancellation brings to the loop, from any goroutine, the news that a context has ended.
func (l *Loop) postCancellation(cancel func()) {
	l.postUnlessClosing(step(func() {
		cancel()
		l.drain()
	}))
}

// noticeCancellations cancels the requests whose contexts have ended, and reports
// whether there were any. Package context tells of that from another goroutine, and
// a loop on virtual time must act on it at the same point in every run.
func (l *Loop) noticeCancellations() bool {
	noticed := l.requests.contexts.Poll()
	if noticed {
		l.drainSoon()
	}
	return noticed
}

// drainSoon is for code outside a callback that may have queued microtasks.
func (l *Loop) drainSoon() {
	if l.callbacks.queued {
		l.enqueue(step(l.drain))
	}
}

// cancelRequests cancels the requests and the timeouts. The newest goes first: a slot that
// a cancelled job gives up must not start one that was queued behind it.
func (l *Loop) cancelRequests(cause error) {
	s := &l.requests
	s.cutOffs++
	for _, owner := range slices.Backward(slices.Collect(s.All())) {
		if r := owner.asRequest(); r.inFlight() {
			r.subscription.Stop()
			owner.cancel(cause)
		}
	}
	for s.timeouts.Len() > 0 {
		s.timeouts.Front().Value.end()
	}
	l.drainSoon()
}

// timeout ends a context of WithTimeout.
type timeout struct {
	ctx    cancellation.Timeout
	loop   *Loop
	timer  *Timer // nil unless it is running
	parent cancellation.Subscription
	place  queue.Node[*timeout]
}

// Cancel hears that the parent has ended.
func (t *timeout) Cancel(error) { t.end() }

func (t *timeout) start(parent context.Context, d time.Duration) {
	s := &t.loop.requests
	t.place.Value = t
	s.timeouts.PushBack(&t.place)
	s.contexts.Subscribe(parent, &t.parent, t)
	t.timer = t.loop.newInternalTimer(internalTimer, t.expire)
	t.timer.Reset(d)
}

func (t *timeout) expire() {
	t.ctx.Expire()
	t.end()
}

// release is the context's CancelFunc.
func (t *timeout) release() {
	if t.loop.onLoop() {
		t.end()
	} else if t.ctx.Err() == nil { // otherwise the loop knows, or is being told
		t.ctx.Cancel()
		t.loop.postCancellation(t.end)
	}
}

func (t *timeout) end() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
		t.parent.Stop()
		t.loop.requests.timeouts.Remove(&t.place)
	}
	t.ctx.End()
}

// cancelCallback is a call of OnCancel.
type cancelCallback struct {
	subscription cancellation.Subscription
	loop         *Loop
	fn           func(error) // nil once it has been called or stopped
}

// Cancel hears that the context has ended.
func (c *cancelCallback) Cancel(err error) {
	allowed := c.loop.allowWork()
	if !allowed {
		return
	}
	c.loop.queueContinuation(funcPC(c.fn), func() {
		if fn := c.fn; fn != nil {
			c.fn = nil
			fn(err)
		}
	})
}

func (c *cancelCallback) stop() bool {
	c.loop.checkOwner("OnCancel's stop")
	c.subscription.Stop()
	prevented := c.fn != nil
	c.fn = nil
	return prevented
}
