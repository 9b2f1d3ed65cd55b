package cancellation

import (
	"context"
	"slices"
	"testing"
	"time"
)

type subscriberFunc func(error)

func (f subscriberFunc) Cancel(err error) { f(err) }

func TestOnlyForeignContextsAreWatchedAndOnlyWhileNeeded(t *testing.T) {
	var w Watcher
	w.Init(true, func(func()) {})
	var scope Scope
	scope.Init(&w, context.Background())
	var timeout Timeout
	timeout.Init(&w, context.Background(), time.Now())
	derived, cancelDerived := context.WithCancel(&scope)
	defer cancelDerived()
	other, cancelOther := context.WithCancel(context.Background())

	type key struct{}
	contexts := []context.Context{other, &timeout, context.WithValue(&scope, key{}, 1), derived, &scope, other}
	var heard []int
	for i, ctx := range contexts {
		w.Subscribe(ctx, new(Subscription), subscriberFunc(func(error) { heard = append(heard, i) }))
	}
	if n := w.foreign.Len(); n != 2 {
		t.Errorf("%d contexts are watched", n)
	}
	scope.End()
	timeout.End()
	early := w.Poll()
	cancelOther()
	noticed := w.Poll()
	if want := []int{2, 3, 4, 1, 0, 5}; early || !noticed || !slices.Equal(heard, want) {
		t.Errorf("heard %v, want %v; the polls gave %v and %v", heard, want, early, noticed)
	}
	if len(w.byDone) > 0 {
		t.Errorf("%d contexts are still held", len(w.byDone))
	}
}
