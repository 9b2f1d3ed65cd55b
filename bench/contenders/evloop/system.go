package main

import (
	"context"
	"crypto/tls"
	"io/fs"
	"os"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("stat", stat)
	work.Register("read", read)
	work.Register("sendfile", func() { work.SendFile(sendFile) })
	work.Register("channel", channel)
}

// A lane makes one operation after another. Given what to call as each finishes, it returns what begins one.
type lane func(finish func()) (begin func())

// startLanes starts n operations, with flight of them under way at once, and counts those that finish.
func startLanes(n, flight int, finished *int, newLane lane) {
	started := 0
	for range min(n, flight) {
		var begin func()
		begin = newLane(func() {
			if *finished++; started < n {
				started++
				begin()
			}
		})
		started++
		begin()
	}
}

// inFlight measures as many lanes as the parameter "flight" says.
func inFlight(l *evloop.Loop, newLane lane) {
	work.Measure(func(n int) {
		finished := 0
		startLanes(n, work.Int("flight"), &finished, newLane)
		run(l)
		work.Expect("operations", finished, n)
	}).Report()
}

// await runs the loop until a request has its result, and leaves anything else for the next run.
func await[T any](l *evloop.Loop, start func(done func(T, error))) (result T) {
	start(func(v T, err error) {
		result = work.Must(v, err)
		l.Stop()
	})
	run(l)
	return result
}

func open(l *evloop.Loop, path string, flag int) *evloop.File {
	return await(l, func(done func(*evloop.File, error)) { l.OpenFile(context.Background(), path, flag, 0, done) })
}

func stat() {
	l, size := newLoop(), work.Int("size")
	inFlight(l, func(finish func()) func() {
		done := func(info fs.FileInfo, err error) {
			work.Expect("size", int(work.Must(info, err).Size()), size)
			finish()
		}
		return func() { l.Stat(context.Background(), work.DataFile, done) }
	})
}

func read() {
	l := newLoop()
	f := open(l, work.DataFile, os.O_RDONLY)
	inFlight(l, func(finish func()) func() {
		p := make([]byte, work.Int("size"))
		done := func(n int, err error) {
			work.ExpectFilled(p, work.Must(n, err))
			finish()
		}
		return func() { f.ReadAt(context.Background(), p, 0, done) }
	})
}

func sendFile(path, addr string) {
	l := newLoop()
	f := open(l, path, os.O_RDONLY)
	dial(context.Background(), l, addr, func(s *evloop.Stream, err error) {
		work.Must(s, err).SendFile(context.Background(), f, 0, -1, func(_ int64, err error) { work.Check(err) })
		work.Check(s.Close())
	})
	run(l)
}

// dial connects to what listen made. Its certificate is a throwaway, so nothing could verify it.
func dial(ctx context.Context, l *evloop.Loop, addr string, done func(*evloop.Stream, error)) {
	if work.On("tls") {
		l.DialTLS(ctx, "tcp", addr, &tls.Config{InsecureSkipVerify: true}, done)
	} else {
		l.Dial(ctx, "tcp", addr, done)
	}
}

func channel() {
	l := newLoop()
	work.Measure(func(n int) {
		sum := 0
		evloop.Receive(l, work.Produce(n), func(v int) { sum += v })
		run(l)
		work.Expect("values", sum, n)
	}).Report()
}
