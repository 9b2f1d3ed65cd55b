package eventq_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/evloop/evloop/internal/eventq"
)

func TestEventsFireByTimeAndThenAsScheduled(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q eventq.Queue
	var got, want []int
	events, when := make([]eventq.Event, 200), make([]time.Duration, 200)
	for range 1000 {
		i := random.IntN(len(events))
		want = slices.DeleteFunc(want, func(other int) bool { return other == i })
		if random.IntN(4) == 0 {
			q.Cancel(&events[i])
			continue
		}
		events[i].Handler, when[i] = eventq.Func(func() { got = append(got, i) }), time.Duration(random.IntN(30))
		q.Schedule(&events[i], when[i])
		want = append(want, i)
	}
	slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(when[a], when[b]) })
	for q.Next() < time.Hour {
		q.Fire()
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}
