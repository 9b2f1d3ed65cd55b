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
	operations["task-cancel"] = (*batch).taskCancel
	operations["task-chain"] = (*batch).taskChain
	operations["wait-any"] = (*batch).waitAny
	operations["chan"] = (*batch).chanValues
	operations["chan-waiters"] = (*batch).chanWaiters
	operations["timeouts"] = (*batch).taskTimeouts
	operations["families"] = (*batch).families
	operations["on-cancel"] = (*batch).onCancel
	operations["unread"] = (*batch).unread
	operations["await-go"] = awaitJobs(evloop.AwaitGo[int])
	operations["await-submit"] = awaitJobs(evloop.AwaitSubmit[int])
	operations["await-compute"] = awaitJobs(evloop.AwaitCompute[int])
}

func sleepLong(t *evloop.Task) error { return t.Sleep(1e6 * time.Hour) }

// endedWith returns a done that counts one unit.
func (b *batch) endedWith(want error) func(error) {
	return func(err error) {
		if !errors.Is(err, want) {
			log.Fatalf("got %v, want %v", err, want)
		}
		b.done++
	}
}

func (b *batch) taskCancel() {
	done := b.endedWith(context.Canceled)
	tasks := collect(b.n, func() *evloop.Task { return b.Async(context.Background(), sleepLong, done) })
	work.Check(b.RunNoWait())
	b.time(func() { scattered(tasks, (*evloop.Task).Cancel) })
}

// taskChain starts each task with the context of the one before, and cancels the first.
func (b *batch) taskChain() {
	done := b.endedWith(context.Canceled)
	b.time(func() {
		first := b.Async(context.Background(), sleepLong, done)
		for last, i := first, 1; i < b.n; i++ {
			last = b.Async(last.Context(), sleepLong, done)
		}
		b.Immediate(first.Cancel)
	})
}

func (b *batch) waitAny() {
	b.time(func() {
		b.Async(context.Background(), func(t *evloop.Task) error {
			_, err := t.WaitAny(collect(b.n, func() *evloop.Task { return b.Async(context.Background(), yield, b.succeeded) })...)
			return err
		}, work.Check)
	})
}

func (b *batch) chanValues() {
	b.time(func() {
		c := evloop.NewChan[int](b.Loop, b.n)
		for c.TrySend(1) {
		}
		for v, ok := c.TryRecv(); ok; v, ok = c.TryRecv() {
			b.done += v
		}
	})
}

func (b *batch) chanWaiters() {
	c := evloop.NewChan[int](b.Loop, 0)
	send := func(t *evloop.Task) error { return c.Send(t, 1) }
	b.time(func() {
		for range b.n {
			b.Async(context.Background(), send, work.Check)
		}
		b.Async(context.Background(), func(t *evloop.Task) error {
			for range b.n {
				b.done += work.Must(c.Recv(t))
			}
			return nil
		}, work.Check)
	})
}

// taskTimeouts gives each task a timeout of its own, which passes.
func (b *batch) taskTimeouts() {
	next, done := hours(), b.endedWith(context.DeadlineExceeded)
	b.timeEach(func() {
		ctx, cancel := b.WithTimeout(context.Background(), next())
		b.afterwards(cancel)
		b.Async(ctx, sleepLong, done)
	})
}

// families has each task start a child with its context, and cancel it by returning.
func (b *batch) families() {
	next, done := hours(), b.endedWith(context.Canceled)
	b.timeEach(func() {
		b.Async(context.Background(), func(t *evloop.Task) error {
			b.Async(t.Context(), sleepLong, done)
			return t.Sleep(next())
		}, work.Check)
	})
}

func (b *batch) onCancel() {
	done := b.endedWith(context.DeadlineExceeded)
	b.time(func() {
		ctx, cancel := b.WithTimeout(context.Background(), time.Nanosecond)
		b.afterwards(cancel)
		for range b.n {
			b.OnCancel(ctx, done)
		}
		b.AfterFunc(time.Nanosecond, func() {})
	})
}

func (b *batch) unread() {
	near, _ := b.connect()
	b.time(func() {
		for range b.n {
			work.Check(near.Unread(oneByte))
		}
		near.OnData(b.consume)
	})
}

func awaitJobs(awaitJob func(*evloop.Task, func(context.Context) (int, error)) (int, error)) func(*batch) {
	return func(b *batch) {
		b.tasks(func(t *evloop.Task) error {
			_, err := awaitJob(t, emptyJob)
			return err
		})
	}
}
