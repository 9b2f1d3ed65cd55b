package evloop

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/evloop/evloop/internal/queue"
)

// A request is unfinished work that keeps the loop alive. It is embedded in its
// owner, which calls begin, optionally watch, and end, all on the loop.
type request struct {
	node  queue.Node[requestOwner]
	group *requestGroup
	site  site
	seq   uint64 // its place in the order begun
}

type requestOwner interface {
	asRequest() *request
	// cancel makes the request finish soon, without another poll. It runs no
	// callback, and may be called more than once.
	cancel(cause error)
}

func (r *request) asRequest() *request { return r }

// inFlight reports whether the request has begun and not ended.
func (r *request) inFlight() bool { return r.group != nil }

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

// requestGroup holds the requests that one context cancels, so that a context
// shared by many is watched once.
type requestGroup struct {
	queue.List[requestOwner]
	ctx     context.Context
	unwatch func() bool
}

// requestSet is a loop's unfinished requests.
type requestSet struct {
	n         int
	begun     uint64
	unwatched requestGroup
	groups    map[<-chan struct{}]*requestGroup
	idle      *requestGroup // the last group to empty, kept because its context tends to come again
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
	s.begun++
	r.node.Value, r.site, r.seq = owner, at, s.begun
	r.group = &s.unwatched
	r.group.PushBack(&r.node)
	s.n++
}

func (s *requestSet) end(r *request) {
	s.leaveGroup(r)
	s.n--
}

// watch makes the end of ctx cancel r, which has begun.
func (l *Loop) watch(ctx context.Context, r *request) {
	done := ctx.Done()
	if done == nil {
		return
	}
	s := &l.requests
	g := s.groups[done]
	if g == nil {
		g = &requestGroup{ctx: ctx}
		var news pendingItem = g
		if l.clock.isVirtual { // it only causes a tick, so that its timing decides nothing
			news = step(func() {})
		}
		g.unwatch = context.AfterFunc(ctx, func() { l.postUnlessClosing(news) })
		if s.groups == nil {
			s.groups = make(map[<-chan struct{}]*requestGroup)
		}
		s.groups[done] = g
	}
	if g == s.idle {
		s.idle = nil
	}
	s.move(r, g)
}

// noticeCancellations cancels the requests whose contexts have ended, and reports
// whether there were any. Package context tells of that from another goroutine, and
// a loop on virtual time must act on it at the same point in every run.
func (l *Loop) noticeCancellations() bool {
	var ended []*requestGroup
	for _, g := range l.requests.groups {
		if g.Len() > 0 && g.ctx.Err() != nil {
			ended = append(ended, g)
		}
	}
	first := func(g *requestGroup) uint64 { return g.Front().Value.asRequest().seq }
	slices.SortFunc(ended, func(a, b *requestGroup) int { return cmp.Compare(first(a), first(b)) })
	for _, g := range ended {
		g.run(l)
	}
	return len(ended) > 0
}

// run cancels the group's requests, now that its context has ended.
func (g *requestGroup) run(l *Loop) {
	s := &l.requests
	for g.Len() > 0 {
		owner := g.Front().Value
		s.move(owner.asRequest(), &s.unwatched)
		owner.cancel(g.ctx.Err())
	}
	if g == s.idle {
		s.releaseIdleGroup()
	}
}

func (s *requestSet) move(r *request, to *requestGroup) {
	s.leaveGroup(r)
	r.group = to
	to.PushBack(&r.node)
}

func (s *requestSet) leaveGroup(r *request) {
	g := r.group
	g.Remove(&r.node)
	r.group = nil
	if g.Len() == 0 && g != &s.unwatched {
		s.releaseIdleGroup()
		s.idle = g
	}
}

func (s *requestSet) releaseIdleGroup() {
	if g := s.idle; g != nil {
		g.unwatch()
		delete(s.groups, g.ctx.Done())
		s.idle = nil
	}
}

// all yields the unfinished requests. They must not change meanwhile.
func (s *requestSet) all() iter.Seq[requestOwner] {
	return func(yield func(requestOwner) bool) {
		each := func(g *requestGroup) bool {
			for owner := range g.All() {
				if !yield(owner) {
					return false
				}
			}
			return true
		}
		if !each(&s.unwatched) {
			return
		}
		for _, g := range s.groups {
			if !each(g) {
				return
			}
		}
	}
}

// cancelAll cancels the requests, newest first: a slot that a cancelled job gives
// up must not start one that was queued behind it.
func (s *requestSet) cancelAll(cause error) {
	newestFirst := func(a, b requestOwner) int { return cmp.Compare(b.asRequest().seq, a.asRequest().seq) }
	for _, owner := range slices.SortedFunc(s.all(), newestFirst) {
		if owner.asRequest().inFlight() {
			owner.cancel(cause)
		}
	}
}
