package main

import (
	"context"
	"encoding/json"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
	"github.com/evloop/evloop/internal/dnstest"
)

func init() {
	operations["stat"] = (*batch).stats
	operations["open"] = (*batch).opens
	operations["readat"] = func(b *batch) { b.positional((*evloop.File).ReadAt) }
	operations["writeat"] = func(b *batch) { b.positional((*evloop.File).WriteAt) }
	operations["readfile"] = (*batch).readFile
	operations["writefile"] = (*batch).writeFile
	operations["readdir"] = (*batch).readDir
	operations["lookup"] = func(b *batch) { b.queries(b.LookupHost) }
	operations["resolve"] = func(b *batch) { b.queries(b.ResolveHost) }
	operations["signals"] = (*batch).signals
	operations["children"] = (*batch).children
	operations["stdout"] = (*batch).stdout
	operations["ipc-messages"] = (*batch).ipcMessages
	operations["ipc-message"] = (*batch).ipcMessage
	operations["ipc-trickle"] = (*batch).trickleIPC
}

// tempFile makes a file, alone in its directory, that lasts as long as the batch.
func (b *batch) tempFile(size int) string {
	dir := work.Must(os.MkdirTemp("build", "batch"))
	b.afterwards(func() { work.Check(os.RemoveAll(dir)) })
	path := filepath.Join(dir, "file")
	work.Check(os.WriteFile(path, work.Fill(size), 0o600))
	return path
}

func (b *batch) stats() {
	path := b.tempFile(0)
	timeRequests(b, func(ctx context.Context, done func(fs.FileInfo, error)) { b.Stat(ctx, path, done) })
}

func (b *batch) opens() {
	path := b.tempFile(0)
	opened := func(f *evloop.File, err error) {
		work.Must(f, err).OnClose(b.succeeded)
		work.Check(f.Close())
	}
	b.timeEach(func() { b.Open(context.Background(), path, opened) })
}

func (b *batch) positional(call func(*evloop.File, context.Context, []byte, int64, func(int, error))) {
	f, data, at := open(b.Loop, b.tempFile(b.n), os.O_RDWR), work.Fill(b.n), 0
	timeRequests(b, func(ctx context.Context, done func(int, error)) {
		call(f, ctx, data[at:at+1], int64(at), done)
		at++
	})
}

func (b *batch) readFile() {
	path := b.tempFile(b.n)
	b.time(func() {
		b.ReadFile(context.Background(), path, func(p []byte, err error) { b.done = len(work.Must(p, err)) })
	})
}

// countSize counts each byte of a file as a unit of work.
func (b *batch) countSize(path string) func(error) {
	return func(err error) {
		work.Check(err)
		b.done = int(work.Must(os.Stat(path)).Size())
	}
}

func (b *batch) writeFile() {
	path, data := b.tempFile(0), work.Fill(b.n)
	b.time(func() { b.WriteFile(context.Background(), path, data, 0o600, b.countSize(path)) })
}

// readDir fills the directory with links, which are quicker to make than files, a thousand to a file.
func (b *batch) readDir() {
	target := b.tempFile(0)
	dir := filepath.Dir(target)
	for i := 1; i < b.n; i++ {
		if path := filepath.Join(dir, strconv.Itoa(i)); i%1000 == 0 {
			work.Check(os.WriteFile(path, nil, 0o600))
			target = path
		} else {
			work.Check(os.Link(target, path))
		}
	}
	b.time(func() {
		b.ReadDir(context.Background(), dir, func(entries []fs.DirEntry, err error) { b.done = len(work.Must(entries, err)) })
	})
}

// queries asks a name server on loopback, whose work is in the figure.
func (b *batch) queries(ask func(context.Context, *net.Resolver, string, func([]netip.Addr, error))) {
	const host = "bench.test."
	server := work.Must(dnstest.Start(dnstest.Zone{Hosts: map[string][]netip.Addr{host: {netip.MustParseAddr("127.0.0.1")}}}))
	b.afterwards(func() { work.Check(server.Close()) })
	resolver := server.Resolver()
	timeRequests(b, func(ctx context.Context, done func([]netip.Addr, error)) { ask(ctx, resolver, host, done) })
}

func (b *batch) signals() {
	b.time(func() {
		for range b.n {
			var s *evloop.Signal
			s = work.Must(b.Notify(func(os.Signal) { b.succeeded(s.Close()) }, syscall.SIGUSR2))
		}
		work.Check(syscall.Kill(os.Getpid(), syscall.SIGUSR2))
	})
}

func (b *batch) children() {
	b.timeEach(func() { work.Must(b.Spawn(exec.Command(work.True), 0)).OnClose(b.succeeded) })
}

func (b *batch) stdout() {
	path, harness := b.tempFile(0), os.Stdout
	os.Stdout = work.Must(os.OpenFile(path, os.O_WRONLY, 0))
	b.afterwards(func() {
		work.Check(os.Stdout.Close())
		os.Stdout = harness
	})
	s := work.Must(b.Stdout())
	b.time(func() {
		for range b.n {
			work.Must(s.Write(oneByte))
		}
		s.Flush(b.countSize(path))
	})
}

// ipc opens fd as if a parent had handed it down, so that the other end needs no second process.
func (b *batch) ipc(fd int) *evloop.IPC {
	work.Check(os.Setenv("NODE_CHANNEL_FD", strconv.Itoa(fd)))
	return work.Must(b.ParentIPC())
}

// ipcTo returns a channel whose messages go to onMessage.
func (b *batch) ipcTo(onMessage func(json.RawMessage)) *evloop.IPC {
	fd, peer := b.socketPair()
	b.ipc(fd).OnMessage(onMessage)
	return b.ipc(work.Must(syscall.Dup(peer)))
}

func (b *batch) ipcMessages() {
	out := b.ipcTo(func(json.RawMessage) { b.add(1) })
	b.timeEach(func() { work.Check(out.Send(work.Message{N: 1})) })
}

func (b *batch) ipcMessage() {
	out, text := b.ipcTo(func(m json.RawMessage) { b.add(len(m)) }), string(work.Fill(b.n-len(`""`)))
	b.time(func() { work.Check(out.Send(text)) })
}

func (b *batch) trickleIPC() {
	fd, peer := b.socketPair()
	b.ipc(fd).OnMessage(func(m json.RawMessage) { b.add(len(m)) })
	b.trickle(peer, []byte(`"`+string(work.Fill(b.n-len(`""`)))+"\"\n"))
}
