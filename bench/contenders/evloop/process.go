package main

import (
	"encoding/json"
	"os/exec"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	work.Register("spawn", spawn)
	work.Register("messages", messages)
	work.Register("messages-child", messagesChild)
}

func spawn() {
	l := newLoop()
	work.Measure(func(n int) {
		reaped := 0
		var start func()
		closed := func(err error) {
			work.Check(err)
			if reaped++; reaped < n {
				start()
			}
		}
		start = func() { work.Must(l.Spawn(exec.Command(work.True), 0)).OnClose(closed) }
		start()
		run(l)
		work.Expect("children", reaped, n)
	}).Report()
}

func messages() {
	l := newLoop()
	child := work.Must(l.Fork(work.Child(), 0))
	var m work.Message
	roundTrips := func(n int) {
		replies := 0
		child.IPC.OnMessage(func(message json.RawMessage) {
			work.Check(json.Unmarshal(message, &m))
			replies++
			if work.Expect("reply", m.N, replies); replies == n {
				l.Stop()
			} else {
				work.Check(child.IPC.Send(&m))
			}
		})
		work.Check(child.IPC.Send(work.Message{}))
		run(l)
		work.Expect("replies", replies, n)
	}
	roundTrips(1) // the child has started
	work.Measure(roundTrips).Report()
	work.Check(l.Close())
}

func messagesChild() {
	l := newLoop()
	parent := work.Must(l.ParentIPC())
	var m work.Message
	parent.OnMessage(func(message json.RawMessage) {
		work.Check(json.Unmarshal(message, &m))
		m.N++
		work.Check(parent.Send(&m))
	})
	run(l)
}
