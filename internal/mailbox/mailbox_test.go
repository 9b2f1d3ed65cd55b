package mailbox

import (
	"errors"
	"slices"
	"sync"
	"testing"
)

var errFull, errClosed = errors.New("full"), errors.New("closed")

func newMailbox(maxPosts int, wakePoller func()) *Mailbox[int] {
	m := new(Mailbox[int])
	m.Init(Config{maxPosts, errFull, errClosed, wakePoller})
	return m
}

func wantPost(t *testing.T, m *Mailbox[int], item int, want error) {
	t.Helper()
	if err := m.Post(item); !errors.Is(err, want) {
		t.Fatalf("posting %d gave %v, want %v", item, err, want)
	}
}

func TestPostsCountAgainstTheLimitUntilTheyBegin(t *testing.T) {
	m := newMailbox(2, nil)
	wantPost(t, m, 1, nil)
	wantPost(t, m, 2, nil)
	m.Send(3)
	m.Refill(Counts{})
	wantPost(t, m, 4, errFull)
	m.Batch().Pop()
	m.BeginPost()
	wantPost(t, m, 5, nil)
	if _, items := m.Contents(); !slices.Equal(items, []int{2, 3, 5}) {
		t.Errorf("it holds %v", items)
	}
	if s := m.Stats(); s.Posts != 2 || s.Taken != 3 {
		t.Errorf("got %+v", s)
	}
}

func TestClosingDropsHoldsAndLetsOnlySendIn(t *testing.T) {
	m := newMailbox(10, nil)
	release := m.Hold(1)
	wantPost(t, m, 1, nil)
	m.Close()
	release()
	m.Hold(2)
	wantPost(t, m, 2, errClosed)
	m.SendIfOpen(3)
	m.Send(4)
	if holds, items := m.Contents(); m.Held() || len(holds) > 0 || !slices.Equal(items, []int{1, 4}) {
		t.Errorf("it has the holds %v and the items %v", holds, items)
	}
}

func TestUrgentItemsComeEarlyOnceAndKeepTheirTurn(t *testing.T) {
	m := newMailbox(10, nil)
	m.SendUrgent(1)
	m.Refill(Counts{})
	m.Batch().Pop()
	m.Send(2)
	m.SendUrgent(3)
	m.Refill(Counts{})
	m.SendUrgent(4)
	early, again := m.Urgent(), m.Urgent()
	if _, items := m.Contents(); !slices.Equal(early, []int{3, 4}) || len(again) > 0 || !slices.Equal(items, []int{2, 3, 4}) {
		t.Errorf("got %v, then %v, out of %v", early, again, items)
	}
}

func TestOnlyTheFirstWakerOfASleepDisturbsThePoller(t *testing.T) {
	wakes := 0
	m := newMailbox(10, func() { wakes++ })
	m.Wake()
	if !m.BeginPoll(func() bool { return true }, Counts{}) {
		t.Fatal("an idle receiver may not sleep")
	}
	m.Send(1)
	m.Wake()
	m.EndPoll()
	if wakes != 1 {
		t.Errorf("%d wake-ups", wakes)
	}
}

// A lost wake-up hangs this test.
func TestReceiverGetsEachSendersItemsInOrderInEitherSleep(t *testing.T) {
	const senders, each = 4, 5000
	poller := make(chan struct{}, 1)
	m := newMailbox(1, func() { poller <- struct{}{} })
	var wg sync.WaitGroup
	defer wg.Wait()
	for sender := range senders {
		release := m.Hold(0)
		wg.Go(func() {
			defer release()
			for i := range each {
				m.Send(i*senders + sender)
			}
		})
	}
	var got [senders]int
	idle := func() bool { return m.Held() && !m.Waiting() }
	for round := 0; m.Held() || m.Waiting(); round++ {
		if round%2 == 0 {
			m.Sleep(idle, Counts{})
		} else if m.BeginPoll(idle, Counts{}) {
			<-poller
			m.EndPoll()
		}
		m.Refill(Counts{})
		for batch := m.Batch(); batch.Len() > 0; {
			item := batch.Pop()
			if item/senders != got[item%senders] {
				t.Fatalf("item %d came out of turn", item)
			}
			got[item%senders]++
		}
	}
	if got != [senders]int{each, each, each, each} {
		t.Errorf("received %v", got)
	}
}
