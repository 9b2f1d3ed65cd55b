package evsim

import (
	"fmt"
	"time"

	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/queue"
	"github.com/evloop/evloop/internal/seam"
)

// A job is two events: its work, and later its completion. A crash can come before either.
type job struct {
	seam.Job
	process   *process
	event     eventq.Event
	place     queue.Node[*job]
	performed bool
}

const (
	maxJobWait = 100 * time.Microsecond // until its work begins
	maxJobTime = 2 * time.Millisecond   // from then until it completes
)

// StartJob keeps the work of a process's jobs in the order that they were started.
func (p *process) StartJob(work seam.Job) {
	if p.over {
		return
	}
	j := &job{Job: work, process: p}
	j.event.Handler, j.place.Value = j, j
	p.jobs.PushBack(&j.place)
	p.lastJob = max(p.lastJob, p.sim.within(maxJobWait))
	p.sim.events.Schedule(&j.event, p.lastJob)
}

func (p *process) FinishJobs() {
	for p.jobs.Len() > 0 {
		j := p.jobs.Front().Value
		p.sim.events.Cancel(&j.event)
		if j.performed {
			j.complete()
		} else {
			j.perform()
		}
	}
}

func (p *process) dropJobs() {
	for j := range p.jobs.All() {
		p.sim.events.Cancel(&j.event)
		p.jobs.Remove(&j.place)
	}
}

func (j *job) Fire() {
	if j.performed {
		j.complete()
		return
	}
	p := j.process
	p.enter()
	j.perform()
	p.leave()
	if !p.over {
		p.sim.events.Schedule(&j.event, p.sim.within(maxJobTime))
	}
}

// perform waits for the work. That has a goroutine only so that it can be given up on.
func (j *job) perform() {
	p := j.process
	s := p.sim
	p.trace("job runs")
	j.performed = true
	ended := make(chan struct{})
	s.inJob.Store(true)
	go func() {
		defer close(ended)
		j.Perform()
	}()
	returned := s.await(ended, s.opts.JobTimeout)
	s.inJob.Store(false)
	if !returned {
		p.stuck = ended
		p.fail(fmt.Errorf("it never lets time pass: the work of %v has blocked for %v of real time, and nothing else runs meanwhile", j, s.opts.JobTimeout))
	}
}

func (j *job) complete() {
	j.process.trace("job completes")
	j.process.jobs.Remove(&j.place)
	j.Report()
}

// within draws a time after now, and at most d later.
func (s *Sim) within(d time.Duration) time.Duration {
	return s.Elapsed() + 1 + time.Duration(s.draws.Int64N(int64(d)))
}

// await reports whether ended closes within limit, in real time.
func (s *Sim) await(ended <-chan struct{}, limit time.Duration) bool {
	if s.jobWait == nil {
		s.jobWait = time.NewTimer(limit)
	} else {
		s.jobWait.Reset(limit)
	}
	defer s.jobWait.Stop()
	select {
	case <-ended:
		return true
	case <-s.jobWait.C:
		return false
	}
}
