package lanes

import (
	"runtime"
	"testing"

	"github.com/evloop/evloop/internal/testos"
)

type testJob struct {
	Entry
	work     func()
	reported chan struct{}
}

func (j *testJob) Perform() { j.work() }
func (j *testJob) Report()  { close(j.reported) }

// submit gives a lane of one slot a job.
func submit(t *testing.T, ln *Lane, wantAccepted, wantWaits bool, work func()) *testJob {
	t.Helper()
	j := &testJob{work: work, reported: make(chan struct{})}
	if accepted, waits := ln.Submit(&j.Entry, j, 1); accepted != wantAccepted || waits != wantWaits {
		t.Errorf("accepted: %v, waits: %v", accepted, waits)
	}
	return j
}

func TestJobsWaitInOrderUpToTheLimitAndCanBeWithdrawn(t *testing.T) {
	ln := New(3)
	defer ln.Dismiss()
	order, began, proceed := "", make(chan struct{}), make(chan struct{})
	running := submit(t, ln, true, false, func() {
		close(began)
		<-proceed
	})
	<-began
	submit(t, ln, true, true, func() { order += "a" })
	withdrawn := submit(t, ln, true, true, func() { order += "b" })
	last := submit(t, ln, true, true, func() { order += "c" })
	submit(t, ln, false, false, func() { order += "d" })
	if ln.Withdraw(&running.Entry) || !ln.Withdraw(&withdrawn.Entry) {
		t.Error("exactly the jobs that are queued can be withdrawn")
	}
	if s := ln.Stats(1); s.Running != 1 || s.Queued != 2 || s.Waited != 3 {
		t.Errorf("got %+v", s)
	}
	close(proceed)
	<-last.reported
	if s := ln.Stats(1); order != "ac" || s.Running != 0 || s.Timed != 2 && testos.Unix { // elsewhere the clock may not have moved
		t.Errorf("ran %q, leaving %+v", order, s)
	}
}

func TestLaneOutlivesAGoexitAndADismissal(t *testing.T) {
	ln := New(1)
	for _, work := range []func(){runtime.Goexit, func() {}, func() {}} {
		<-submit(t, ln, true, false, work).reported
		ln.Dismiss()
	}
}
