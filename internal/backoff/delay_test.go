package backoff

import (
	"slices"
	"testing"
	"time"
)

func TestDelayDoublesWithinItsBounds(t *testing.T) {
	var got []time.Duration
	for delay := time.Duration(0); len(got) < 5; got = append(got, delay) {
		delay = Next(delay, 5, 30)
	}
	if want := []time.Duration{5, 10, 20, 30, 30}; !slices.Equal(got, want) {
		t.Errorf("got %d, want %d", got, want)
	}
}
