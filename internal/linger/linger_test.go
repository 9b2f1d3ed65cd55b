package linger

import (
	"testing"
	"time"
)

const (
	ms    = time.Millisecond
	start = time.Hour + 300*time.Microsecond
)

// finish runs the checks, calling before ahead of each, and returns the verdict and how long it took.
func finish(s *State, inCrowd bool, f Facts, before func(now time.Duration, f *Facts)) (Verdict, time.Duration) {
	now := start + s.Begin(start, inCrowd)
	for {
		before(now, &f)
		verdict, gap := s.Check(now, f)
		if verdict != Waiting {
			return verdict, now - start
		}
		now += gap
	}
}

func TestHowLongEachPeerIsWaitedFor(t *testing.T) {
	var s State
	silent := func(time.Duration, *Facts) {}
	sending := func(now time.Duration, _ *Facts) { s.Heard(now) }
	reading := func(_ time.Duration, f *Facts) {
		f.Undone--
		f.Delivered = f.Undone == 0
	}
	for name, c := range map[string]struct {
		facts       Facts
		peer        func(time.Duration, *Facts)
		want        Verdict
		least, most time.Duration
	}{
		"ended":                   {Facts{Delivered: true, PeerEnded: true}, silent, Done, 0, Quiet},
		"silent":                  {Facts{Delivered: true}, silent, Done, Quiet, 25 * ms},
		"silent, and yet to end":  {Facts{Delivered: true, NeedsEnd: true}, silent, Done, Max, Max + 2*Quiet},
		"never stops sending":     {Facts{Delivered: true}, sending, Done, Max, Max + 2*Quiet},
		"takes nothing":           {Facts{Undone: 1, PeerEnded: true}, silent, Stalled, 5 * time.Second, 5*time.Second + Quiet},
		"reads past the time-out": {Facts{Undone: 1000}, reading, Done, 19 * time.Second, 21 * time.Second},
	} {
		for _, inCrowd := range []bool{false, true} {
			s, c.facts.Timeout = State{}, 5*time.Second
			got, took := finish(&s, inCrowd, c.facts, c.peer)
			if got != c.want || took < c.least || took > c.most {
				t.Errorf("%s, in a crowd %v: verdict %d after %v", name, inCrowd, got, took)
			}
		}
	}
}

func TestCrowdIsPolledOnceItSendsOrStalls(t *testing.T) {
	var sender, staller State
	sender.Begin(start, true)
	if sender.Polled() {
		t.Error("polled from the start")
	}
	sender.Heard(start + ms)
	finish(&staller, true, Facts{Undone: 1, Timeout: time.Second}, func(time.Duration, *Facts) {})
	if !sender.Polled() || !staller.Polled() {
		t.Errorf("sender polled %v, staller polled %v", sender.Polled(), staller.Polled())
	}
}

func TestCrowdSharesItsFirstCheck(t *testing.T) {
	var crowd Crowd
	if crowd.Join(start) || !crowd.Join(start+ms) || crowd.Join(start+10*ms) {
		t.Error("only the close that follows another closely is in a crowd")
	}
	var a, b State
	if first, second := start+a.Begin(start, true), start+ms+b.Begin(start+ms, true); first != second {
		t.Errorf("checks at %v and %v", first, second)
	}
}
