package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	operations["submit"] = emptyJobs(evloop.Submit[int])
	operations["compute"] = emptyJobs(evloop.Compute[int])
	operations["go"] = emptyJobs(evloop.Go[int])
	operations["cancel"] = (*batch).cancel
	operations["async"] = func(b *batch) { b.tasks(func(*evloop.Task) error { return nil }) }
	operations["sleep"] = func(b *batch) { b.tasks(yield) }
	operations["await"] = (*batch).await
	operations["task-await"] = (*batch).taskAwait
	operations["sleepers"] = (*batch).sleepers
	operations["wait"] = (*batch).wait
	operations["unwind"] = (*batch).unwind
}

func emptyJob(context.Context) (int, error) { return 1, nil }

func yield(t *evloop.Task) error { return t.Sleep(0) }

func emptyJobs(queue func(context.Context, *evloop.Loop, func(context.Context) (int, error), func(int, error))) func(*batch) {
	return func(b *batch) {
		timeRequests(b, func(ctx context.Context, done func(int, error)) { queue(ctx, b.Loop, emptyJob, done) })
	}
}

// cancel queues jobs that hold their slots until they are cancelled.
func (b *batch) cancel() {
	ctx, cancel := context.WithCancel(context.Background())
	stuck := func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}
	done := func(_ int, err error) {
		if !errors.Is(err, context.Canceled) {
			log.Fatalf("a cancelled job ended with %v", err)
		}
		b.done++
	}
	for range b.n {
		evloop.Submit(ctx, b.Loop, stuck, done)
	}
	b.time(cancel)
}

func (b *batch) tasks(fn func(*evloop.Task) error) {
	timeRequests(b, func(ctx context.Context, done func(int, error)) {
		b.Async(ctx, fn, func(err error) { done(0, err) })
	})
}

func (b *batch) await() {
	submit := func(ctx context.Context, done func(int, error)) { evloop.Submit(ctx, b.Loop, emptyJob, done) }
	b.tasks(func(t *evloop.Task) error {
		_, err := evloop.Await(t, submit)
		return err
	})
}

func (b *batch) taskAwait() {
	immediate := func(_ context.Context, done func(error)) { b.Immediate(func() { done(nil) }) }
	b.tasks(func(t *evloop.Task) error { return t.Await(immediate) })
}

func (b *batch) sleepers() {
	next := hours()
	b.tasks(func(t *evloop.Task) error { return t.Sleep(next()) })
}

func (b *batch) wait() {
	b.time(func() {
		b.Async(context.Background(), func(t *evloop.Task) error {
			return t.Wait(collect(b.n, func() *evloop.Task { return b.Async(context.Background(), yield, b.succeeded) })...)
		}, work.Check)
	})
}

func (b *batch) unwind() {
	for range b.n {
		b.Async(context.Background(), func(t *evloop.Task) error {
			defer b.count()
			return t.Sleep(time.Hour)
		}, nil)
	}
	work.Check(b.RunNoWait())
	b.timeOnly(b.n, func() { work.Check(b.Close()) })
}
