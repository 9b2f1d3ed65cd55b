package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/dnstest"
)

// A place runs work, and then calls done on the loop.
type place func(t *trial, work func() error, done func())

func onLoop(t *trial, work func() error, done func()) {
	t.note(work())
	done()
}

func onPool(t *trial, work func() error, done func()) {
	evloop.Compute(context.Background(), t.Loop,
		func(context.Context) (struct{}, error) { return struct{}{}, work() },
		func(_ struct{}, err error) {
			t.note(err)
			done()
		})
}

// lagRun is the lag of a loop while a workload is done once.
type lagRun struct {
	Samples uint64  `json:"samples"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	Max     float64 `json:"max"`
	WorkMs  float64 `json:"workMs"`
	Bytes   int     `json:"bytes,omitzero"`
}

func (r *lagRun) measure(w workload, where place) error {
	const beat, margin = 2 * time.Millisecond, 20 * time.Millisecond
	return runTrial(1, func(t *trial) error {
		// The timer stands for the rest of a server's work, which wants to be on time.
		heartbeat := t.Every(beat, func() {})
		finish := func() {
			heartbeat.Stop()
			lag := t.Stats().Lag
			r.Samples, r.P50, r.P99, r.Max = lag.Count, ms(lag.P50), ms(lag.P99), ms(lag.Max)
		}
		t.AfterFunc(margin, func() {
			began := t.elapsed()
			where(t, w.do, func() {
				r.WorkMs, r.Bytes = t.elapsed()-began, w.bytes
				t.AfterFunc(margin, finish)
			})
		})
		return nil
	})
}

// poolRun is a number of equal jobs, all started at once.
type poolRun struct {
	N         int       `json:"n"`
	Slots     int       `json:"threadpoolSize"`
	FinishMs  []float64 `json:"finishMs"`
	WaveRatio float64   `json:"waveRatio,omitzero"`
	Speedup   float64   `json:"speedup,omitzero"`

	jobs []span
}

// span is when a job got its slot and when the loop had its result.
type span struct{ start, finish float64 }

func (r *poolRun) measure(w workload, n, slots int) error {
	r.N, r.jobs = n, make([]span, n)
	err := runTrial(slots, func(t *trial) error {
		r.Slots = t.Stats().Pool.Compute.Slots
		for i := range r.jobs {
			job := &r.jobs[i]
			onPool(t, func() error {
				job.start = t.elapsed()
				return w.do()
			}, func() { job.finish = t.elapsed() })
		}
		return nil
	})
	for _, job := range r.jobs {
		r.FinishMs = append(r.FinishMs, job.finish)
	}
	slices.Sort(r.FinishMs)
	if n > 4 {
		r.WaveRatio = r.last() / r.FinishMs[3]
	}
	return err
}

func (r *poolRun) last() float64 { return r.FinishMs[r.N-1] }

// fullRun is how long three kinds of I/O take while every slot of Submit and Compute
// is taken.
type fullRun struct {
	Slots    int     `json:"threadpoolSize"`
	FullMs   float64 `json:"fullMs"` // when the slots were given up
	FileMs   float64 `json:"fileReadMs"`
	SocketMs float64 `json:"socketReadMs"`
	DNSMs    float64 `json:"dnsQueryMs"`
}

func (r *fullRun) measure(hold time.Duration) error {
	const host = "lab.example.test."
	names, err := dnstest.Start(dnstest.Zone{Hosts: map[string][]netip.Addr{host: {netip.MustParseAddr("192.0.2.1")}}})
	if err != nil {
		return err
	}
	defer names.Close()
	file, err := os.CreateTemp("", "evloop-lab")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()

	r.Slots = 4
	return runTrial(r.Slots, func(t *trial) error {
		ctx := context.Background()
		r.fill(t, hold)
		t.ReadFile(ctx, file.Name(), func(_ []byte, err error) {
			t.note(err)
			r.FileMs = t.elapsed()
		})
		t.ResolveHost(ctx, names.Resolver(), host, func(_ []netip.Addr, err error) {
			t.note(err)
			r.DNSMs = t.elapsed()
		})
		return r.readSocket(t)
	})
}

// fill takes every slot for a while, with jobs that wait as if on a slow disk.
func (r *fullRun) fill(t *trial, hold time.Duration) {
	release := make(chan struct{})
	t.AfterFunc(hold, func() {
		r.FullMs = t.elapsed()
		close(release)
	})
	wait := func(ctx context.Context) (struct{}, error) {
		select {
		case <-release:
		case <-ctx.Done():
		}
		return struct{}{}, nil
	}
	for range r.Slots {
		evloop.Submit(context.Background(), t.Loop, wait, nil)
		evloop.Compute(context.Background(), t.Loop, wait, nil)
	}
}

func (r *fullRun) readSocket(t *trial) error {
	var ln *evloop.Listener
	ln, err := t.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		t.note(ln.Close())
		s.OnData(func(p []byte) int {
			r.SocketMs = t.elapsed()
			return len(p)
		})
	})
	if err != nil {
		return err
	}
	peer, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		return err
	}
	_, err = peer.Write([]byte{1})
	return errors.Join(err, peer.Close())
}
