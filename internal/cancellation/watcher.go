package cancellation

import (
	"context"

	"github.com/evloop/evloop/internal/queue"
)

// Watcher cancels subscribers when their contexts end, those of one context in the order
// that they subscribed. One goroutine at a time uses it, its subscriptions and its scopes' End.
//
// A context of its own, which is a [Scope] or a [Timeout], costs nothing while it lasts.
// Any other is foreign, and is watched once however many share it.
type Watcher struct {
	virtual bool
	post    func(func())

	byDone  map[<-chan struct{}]*foreign
	foreign queue.List[*foreign] // in the order they got their first subscriber
	idle    *foreign             // the last to empty, kept because its context tends to come again
}

// A Subscriber hears that its context has ended.
type Subscriber interface {
	// Cancel is called once, after the subscription has been stopped.
	Cancel(err error)
}

// A Subscription is a subscriber's place. Embedded in it, it spares an allocation.
type Subscription struct {
	node       queue.Node[*Subscription]
	subscriber Subscriber
	group      *group
}

// group is the subscribers of one context.
type group struct {
	queue.List[*Subscription]
	watcher *Watcher
	foreign *foreign // nil for a context of the watcher's own
	ended   bool
}

// own is a Scope or a Timeout.
type own interface {
	context.Context
	subscribers() *group
}

type foreign struct {
	group
	ctx      context.Context
	place    queue.Node[*foreign]
	unwatch  func() bool
	ancestor Subscription // to the nearest own context, so that its end is acted on at once
}

// Init comes before any other method. Post, which any goroutine calls, must run its
// argument on the watcher's. With virtual time that does nothing but wake it for a Poll,
// so that the timing of goroutines decides nothing.
func (w *Watcher) Init(virtual bool, post func(func())) { w.virtual, w.post = virtual, post }

// Subscribe has the end of ctx cancel subscriber, never inside this call, until s is stopped.
func (w *Watcher) Subscribe(ctx context.Context, s *Subscription, subscriber Subscriber) {
	if g := w.groupOf(ctx); g != nil {
		g.add(s, subscriber)
	}
}

// Poll cancels the subscribers of the foreign contexts that have ended, and reports whether
// there were any.
func (w *Watcher) Poll() bool {
	var ended []*foreign
	for f := range w.foreign.All() {
		if f.ctx.Err() != nil {
			ended = append(ended, f)
		}
	}
	for _, f := range ended {
		f.check()
	}
	return len(ended) > 0
}

// Watching reports whether Poll has anything to look at.
func (w *Watcher) Watching() bool { return w.foreign.Len() > 0 }

// Close stops watching foreign contexts.
func (w *Watcher) Close() {
	for f := range w.foreign.All() {
		for f.Len() > 0 {
			f.Front().Value.Stop()
		}
	}
	w.releaseIdle()
}

// Stop ends the subscription, if it is in force.
func (s *Subscription) Stop() {
	if s.group != nil {
		s.group.remove(s)
	}
}

// groupOf returns nil for a context that never ends.
func (w *Watcher) groupOf(ctx context.Context) *group {
	switch c := ctx.(type) { // spares them a Done channel
	case *Scope:
		if c.group.isOpenIn(w) {
			return &c.group
		}
	case *Timeout:
		if c.group.isOpenIn(w) {
			return &c.group
		}
	}
	done := ctx.Done()
	if done == nil {
		return nil
	}
	f := w.byDone[done]
	if f == nil {
		ancestor, ok := ctx.Value(w).(own)
		ok = ok && ancestor.subscribers().isOpenIn(w)
		if ok && ancestor.Done() == done { // ctx only adds values
			return ancestor.subscribers()
		}
		f = w.watch(ctx)
		if ok {
			ancestor.subscribers().add(&f.ancestor, f)
		}
	}
	if f == w.idle {
		w.idle = nil
	}
	if f.Len() == 0 {
		w.foreign.PushBack(&f.place)
	}
	return &f.group
}

func (w *Watcher) watch(ctx context.Context) *foreign {
	f := &foreign{ctx: ctx}
	f.watcher, f.foreign, f.place.Value = w, f, f
	f.unwatch = context.AfterFunc(ctx, func() {
		if w.virtual {
			w.post(func() {})
		} else {
			w.post(f.check)
		}
	})
	if w.byDone == nil {
		w.byDone = make(map[<-chan struct{}]*foreign)
	}
	w.byDone[ctx.Done()] = f
	return f
}

func (w *Watcher) releaseIdle() {
	if f := w.idle; f != nil {
		w.idle = nil
		f.unwatch()
		f.ancestor.Stop()
		delete(w.byDone, f.ctx.Done())
	}
}

// Cancel hears of the ancestor's end, from which the context may have been shielded.
func (f *foreign) Cancel(error) { f.check() }

func (f *foreign) check() {
	if f.ctx.Err() == nil {
		return
	}
	f.cancel(f.ctx)
	if f == f.watcher.idle {
		f.watcher.releaseIdle()
	}
}

func (g *group) isOpenIn(w *Watcher) bool { return g.watcher == w && !g.ended }

func (g *group) add(s *Subscription, subscriber Subscriber) {
	s.node.Value, s.subscriber, s.group = s, subscriber, g
	g.PushBack(&s.node)
}

func (g *group) remove(s *Subscription) {
	g.Remove(&s.node)
	s.group = nil
	if w := g.watcher; g.foreign != nil && g.Len() == 0 {
		w.foreign.Remove(&g.foreign.place)
		w.releaseIdle()
		w.idle = g.foreign
	}
}

// cancel tells the subscribers that ctx, which is theirs, has ended.
func (g *group) cancel(ctx context.Context) {
	g.ended = true
	for g.Len() > 0 {
		s := g.Front().Value
		g.remove(s)
		s.subscriber.Cancel(ctx.Err())
	}
}
