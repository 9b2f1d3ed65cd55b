package main

import (
	"fmt"
	"strings"
)

var (
	// Cache misses can set off the alarm too, but a quadratic step passes it a hundred times over.
	growthSheet = &sheet{
		title:   "Time for each unit of work, at a small size and a large one",
		columns: []string{"small", "large"}, alarm: 4,
	}
	contextSheet = &sheet{
		title:   "Time for each request, 16 in flight, by its context",
		columns: []string{"Background", "cancellable, shared", "cancellable, one each"},
	}
)

const (
	thousand = 1000
	million  = 1000 * thousand
	kib      = 1 << 10
	mib      = 1 << 20
)

var growthRows = []row{
	growthRow("timers durations=100", "start and fire, a timer", thousand, 10*million),
	growthRow("timers-stop", "start and stop, a timer", thousand, 10*million),
	growthRow("timers-reset", "bring forward to a new duration, a timer", thousand, million),
	growthRow("deadlines virtual=1", "virtual time, a timer", thousand, 500*thousand),
	growthRow("intervals", "Every, a firing", thousand, million),
	growthRow("closes", "Close with a callback, a timer", thousand, million),
	growthRow("loop-close", "Loop.Close, an open timer", thousand, million),
	growthRow("hooks", "start, run and stop, a hook", thousand, million),
	growthRow("immediates", "queued together, an immediate", thousand, million),
	growthRow("immediates-stop", "queue and stop, an immediate", thousand, million),
	growthRow("nextticks", "queued together, a tick", thousand, million),
	growthRow("microtasks", "queued together, a microtask", thousand, million),
	growthRow("posts", "queued together, a post", thousand, million),
	growthRow("calls", "Call from as many goroutines, a call", 100, 100*thousand),
	growthRow("holds", "take and release, a hold", thousand, million),
	growthRow("runs", "RunNoWait beside timers, a call", 10, million),
	growthRow("stats", "Stats beside timers, a call", 10, million),
	growthRow("why-alive", "WhyAlive, a timer", thousand, million),
	growthRow("loops", "New and Close, a loop", 10, thousand),
	growthRow("group", "start and shut down a group, a loop", 4, 400),

	growthRow("submit", "queued together, a Submit", thousand, million),
	growthRow("submit ctx=shared", "queued with one cancellable context, a Submit", thousand, million),
	growthRow("submit ctx=each", "queued with a cancellable context each, a Submit", thousand, million),
	growthRow("cancel", "cancelled together, a queued job", thousand, million),
	growthRow("compute", "queued together, a Compute", thousand, million),
	growthRow("go", "started together, a Go", thousand, 100*thousand),
	growthRow("async", "started together, a task", thousand, 100*thousand),
	growthRow("sleep", "asleep together, a task", thousand, 100*thousand),
	growthRow("sleepers virtual=1 ctx=shared", "virtual time with one cancellable context, a sleeping task", thousand, 50*thousand),
	// This one is known to grow: in every tick the loop looks at each context that it did not make.
	growthRow("sleepers virtual=1 ctx=each", "virtual time with a cancellable context each, a sleeping task", 100, 3*thousand),
	growthRow("timeouts virtual=1", "virtual time with a Loop.WithTimeout each, a sleeping task", thousand, 50*thousand),
	growthRow("families virtual=1", "virtual time with a parent's context each, a sleeping task", thousand, 50*thousand),
	growthRow("task-cancel", "Task.Cancel, a sleeping task", thousand, 100*thousand),
	growthRow("task-chain", "each with the context of the one before, a cancelled task", thousand, 50*thousand),
	growthRow("on-cancel", "OnCancel with one context, a callback", thousand, million),
	growthRow("wait-any", "Task.WaitAny, a task awaited", thousand, 100*thousand),
	growthRow("chan", "TrySend and TryRecv, a value in a Chan", thousand, 10*million),
	growthRow("chan-waiters", "waiting together, a Chan.Send", thousand, 100*thousand),
	growthRow("await-go", "suspended together, an AwaitGo", thousand, 50*thousand),
	growthRow("await-submit", "suspended together, an AwaitSubmit", thousand, 50*thousand),
	growthRow("await-compute", "suspended together, an AwaitCompute", thousand, 50*thousand),
	growthRow("task-await", "suspended together, a Task.Await", thousand, 50*thousand),
	growthRow("wait", "Task.Wait, a task awaited", thousand, 100*thousand),
	growthRow("unwind", "Loop.Close, a suspended task", thousand, 100*thousand),
	growthRow("receivers", "a value and the end, a receiver", 100, 100*thousand),

	growthRow("write-bytes", "1-byte writes, a write", thousand, 10*million),
	growthRow("write", "one write, a byte", 64*kib, 16*mib),
	growthRow("write tls=1", "one TLS write, a byte", 64*kib, 16*mib),
	growthRow("flushes", "1-byte writes, each with a Flush, a write", thousand, million),
	growthRow("message", "a stream message kept until whole, a byte", 64*kib, 32*mib),
	growthRow("trickle", "a stream message arriving a byte at a time, a byte", thousand, 500*thousand),
	growthRow("nibble", "input consumed a byte at a time, a byte", 16*kib, 16*mib),
	growthRow("conn", "one write and 512 B reads in tasks, a byte", 64*kib, 16*mib),
	growthRow("unread", "Unread a byte at a time, a byte", thousand, 10*million),
	growthRow("pipe", "PipeTo, a byte", 64*kib, 32*mib),
	growthRow("sendfiles", "queued on one stream, a 1-byte SendFile", 100, 50*thousand),
	growthRow("streams", "adopt, write and close, a stream", 50, 5*thousand),
	growthRow("pause", "Pause, Resume and a read, a stream", 50, 5*thousand),
	growthRow("idle-timeout", "SetIdleTimeout and its expiry, a stream", 50, 5*thousand),
	growthRow("read-timeout", "SetReadTimeout and its expiry, a stream", 50, 5*thousand),
	growthRow("write-timeout", "SetWriteTimeout, SetMaxBacklog and the expiry, a stream", 50, 500),
	growthRow("detach", "Detach and Adopt, a stream", 50, 5*thousand),
	growthRow("dial tls=1 starttls=1", "started together, a DialTLS that StartTLS answers", 5, 500),
	growthRow("shutdown", "Shutdown, an open stream", 50, 5*thousand),
	growthRow("watchers", "Watch, one event and Close, a watcher", 50, 5*thousand),
	growthRow("dial", "started together, a Dial", 20, 2*thousand),
	growthRow("dial tls=1", "started together, a DialTLS", 5, 500),
	growthRow("serve", "Serve and Close, a listener", 20, 2*thousand),
	growthRow("adopt-udp", "AdoptUDP and Close, a socket", 20, 2*thousand),
	growthRow("dial-udp", "DialUDP and Close, a socket", 20, 2*thousand),
	growthRow("datagrams", "queued together, a datagram", 10, thousand),

	growthRow("stat", "queued together, a Stat", 100, 100*thousand),
	growthRow("open", "Open and Close, a file", 50, 5*thousand),
	growthRow("readat", "queued together, a ReadAt", 100, 100*thousand),
	growthRow("writeat", "queued together, a WriteAt", 100, 100*thousand),
	growthRow("file-read", "queued together, a File.Read", 100, 100*thousand),
	growthRow("file-write", "queued together, a File.Write", 100, 100*thousand),
	growthRow("file-stat", "queued together, a File.Stat", 100, 100*thousand),
	growthRow("file-sync", "queued together, a File.Sync", 10, thousand),
	growthRow("readfile", "ReadFile, a byte", 64*kib, 160*mib),
	growthRow("writefile", "WriteFile, a byte", 64*kib, 160*mib),
	growthRow("readdir", "ReadDir, an entry", 100, 100*thousand),
	growthRow("lookup", "queued together, a LookupHost", 20, 5*thousand),
	growthRow("lookup-addr", "queued together, a LookupAddr", 20, 5*thousand),
	growthRow("resolve-addr flight=16", "16 in flight, a ResolveAddr", 50, 5*thousand),
	growthRow("resolve-mx flight=16", "16 in flight, a ResolveMX", 50, 5*thousand),
	growthRow("signals", "Notify, one signal and Close, a handle", 10, thousand),
	growthRow("children", "running together, a child", 5, 500),
	growthRow("kill", "Kill and the exit, a child", 5, 200),
	growthRow("stdin", "Stdin on a file, a byte", 64*kib, 64*mib),
	growthRow("stdout", "1-byte writes to Stdout on a file, a write", thousand, 10*million),
	growthRow("ipc-messages", "sent together, a fork message", thousand, million),
	growthRow("ipc-message", "one fork message, a byte", 64*kib, 16*mib),
	growthRow("ipc-trickle", "a fork message arriving a byte at a time, a byte", thousand, 500*thousand),
	growthRow("ipc-streams", "sent together, a SendStream and its TakeStream", 300, 3*thousand),
	growthRow("ipc-listeners", "sent together, a SendListener and its TakeListener", 300, 3*thousand),

	contextRow("submit", "Submit"),
	contextRow("compute", "Compute"),
	contextRow("go", "Go"),
	contextRow("async", "Async"),
	contextRow("await", "Async that awaits a Submit"),
	contextRow("stat", "Stat"),
	contextRow("readat", "File.ReadAt"),
	contextRow("sendfiles", "SendFile"),
	contextRow("dial", "Dial"),
	contextRow("lookup", "LookupHost"),
	contextRow("resolve", "ResolveHost"),
}

// growthRow runs an operation of contenders/evloop/batch*.go, with any parameters, at two sizes.
func growthRow(op, title string, small, large int) row {
	contenders := []string{fmt.Sprint("evloop+n=", small), fmt.Sprint("evloop+n=", large)}
	return row{
		name: "growth/" + strings.ReplaceAll(op, " ", ","), title: fmt.Sprintf("%s (%s, %s)", title, count(small), count(large)),
		method: alone, job: "batch op=" + op, quick: fmt.Sprint("n=", small),
		contenders: contenders, ours: contenders[1],
		metrics: []metric{timeEach}, sheet: growthSheet,
	}
}

func contextRow(op, title string) row {
	return row{
		name: "context/" + op, title: title,
		method: alone, job: "batch n=2000 flight=16 op=" + op, quick: "n=50",
		contenders: []string{"evloop", "evloop+ctx=shared", "evloop+ctx=each"}, ours: "evloop+ctx=each",
		metrics: []metric{timeEach}, sheet: contextSheet,
	}
}

// count abbreviates a round number.
func count(n int) string {
	for _, unit := range []struct {
		size   int
		suffix string
	}{{million, "M"}, {thousand, "k"}, {mib, "Mi"}, {kib, "Ki"}} {
		if n%unit.size == 0 {
			return fmt.Sprint(n/unit.size, unit.suffix)
		}
	}
	return fmt.Sprint(n)
}
