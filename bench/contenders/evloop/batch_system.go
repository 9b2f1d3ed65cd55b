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
	operations["file-read"] = func(b *batch) { b.sequential((*evloop.File).Read) }
	operations["file-write"] = func(b *batch) { b.sequential((*evloop.File).Write) }
	operations["file-stat"] = func(b *batch) { timeRequests(b, open(b.Loop, b.tempFile(0), os.O_RDONLY).Stat) }
	operations["file-sync"] = (*batch).syncs
	operations["readfile"] = (*batch).readFile
	operations["writefile"] = (*batch).writeFile
	operations["readdir"] = (*batch).readDir
	operations["lookup"] = func(b *batch) { queries(b, b.LookupHost, zoneHost) }
	operations["resolve"] = func(b *batch) { queries(b, b.ResolveHost, zoneHost) }
	operations["lookup-addr"] = func(b *batch) { queries(b, b.LookupAddr, zoneAddr) }
	operations["resolve-addr"] = func(b *batch) { queries(b, b.ResolveAddr, zoneAddr) }
	operations["resolve-mx"] = func(b *batch) { queries(b, b.ResolveMX, zoneHost) }
	operations["signals"] = (*batch).signals
	operations["children"] = (*batch).children
	operations["kill"] = (*batch).kills
	operations["stdin"] = (*batch).stdin
	operations["stdout"] = (*batch).stdout
	operations["ipc-messages"] = (*batch).ipcMessages
	operations["ipc-message"] = (*batch).ipcMessage
	operations["ipc-streams"] = (*batch).ipcStreams
	operations["ipc-listeners"] = (*batch).ipcListeners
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
	opened := func(f *evloop.File, err error) { b.closeCounted(work.Must(f, err)) }
	b.timeEach(func() { b.Open(context.Background(), path, opened) })
}

func (b *batch) positional(call func(*evloop.File, context.Context, []byte, int64, func(int, error))) {
	f, data, at := open(b.Loop, b.tempFile(b.n), os.O_RDWR), work.Fill(b.n), 0
	timeRequests(b, func(ctx context.Context, done func(int, error)) {
		call(f, ctx, data[at:at+1], int64(at), done)
		at++
	})
}

func (b *batch) sequential(call func(*evloop.File, context.Context, []byte, func(int, error))) {
	b.positional(func(f *evloop.File, ctx context.Context, p []byte, _ int64, done func(int, error)) {
		call(f, ctx, p, done)
	})
}

// syncs has nothing to write, so that the disk is as little of the figure as it can be.
func (b *batch) syncs() {
	f, done := open(b.Loop, b.tempFile(0), os.O_RDWR), b.succeeded
	b.timeEach(func() { f.Sync(context.Background(), done) })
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

const zoneHost = "bench.test."

var zoneAddr = netip.MustParseAddr("127.0.0.77") // not one that the hosts file would answer for

// queries asks a name server on loopback, whose work is in the figure.
func queries[Q, A any](b *batch, ask func(context.Context, *net.Resolver, Q, func(A, error)), question Q) {
	server := work.Must(dnstest.Start(dnstest.Zone{
		Hosts: map[string][]netip.Addr{zoneHost: {zoneAddr}},
		MX:    map[string][]net.MX{zoneHost: {{Host: zoneHost}}},
	}))
	b.afterwards(func() { work.Check(server.Close()) })
	resolver := server.Resolver()
	timeRequests(b, func(ctx context.Context, done func(A, error)) { ask(ctx, resolver, question, done) })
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

func (b *batch) kills() {
	children := collect(b.n, func() *evloop.Process {
		p := work.Must(b.Spawn(exec.Command("sleep", "60"), 0))
		p.OnExit(func(state *os.ProcessState) {
			if !state.Exited() {
				b.done++
			}
		})
		return p
	})
	b.time(func() { scattered(children, func(p *evloop.Process) { work.Check(p.Kill(syscall.SIGKILL)) }) })
}

// redirect puts a file in the place of a standard one for as long as the batch lasts.
func (b *batch) redirect(standard **os.File, path string) {
	harness, f := *standard, work.Must(os.OpenFile(path, os.O_RDWR, 0))
	*standard = f
	b.afterwards(func() {
		work.Check(f.Close())
		*standard = harness
	})
}

func (b *batch) stdin() {
	b.redirect(&os.Stdin, b.tempFile(b.n))
	b.time(func() { work.Must(b.Stdin()).OnData(b.consume) })
}

func (b *batch) stdout() {
	path := b.tempFile(0)
	b.redirect(&os.Stdout, path)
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
	out, in := b.ipcPair()
	in.OnMessage(onMessage)
	return out
}

func (b *batch) ipcMessages() {
	out := b.ipcTo(func(json.RawMessage) { b.add(1) })
	b.timeEach(func() { work.Check(out.Send(work.Message{N: 1})) })
}

func (b *batch) ipcMessage() {
	out, text := b.ipcTo(func(m json.RawMessage) { b.add(len(m)) }), string(work.Fill(b.n-len(`""`)))
	b.time(func() { work.Check(out.Send(text)) })
}

// ipcPair returns the two ends of a channel.
func (b *batch) ipcPair() (out, in *evloop.IPC) {
	fd, peer := b.socketPair()
	return b.ipc(work.Must(syscall.Dup(peer))), b.ipc(fd)
}

// sent counts a socket that the peer has acknowledged.
func (b *batch) sent(err error) {
	work.Check(err)
	b.add(1)
}

func (b *batch) ipcStreams() {
	out, in := b.ipcPair()
	in.OnMessage(func(json.RawMessage) { work.Must(in.TakeStream()) })
	streams := collect(b.n, func() *evloop.Stream {
		fd, _ := b.socketPair()
		return b.adopt(fd)
	})
	b.time(func() {
		scattered(streams, func(s *evloop.Stream) { out.SendStream(context.Background(), 1, s, b.sent) })
	})
}

func (b *batch) ipcListeners() {
	out, in := b.ipcPair()
	in.OnMessage(func(json.RawMessage) { work.Check(work.Must(in.TakeListener()).Close()) })
	ln := work.Must(b.Listen("tcp", "127.0.0.1:0", (*evloop.Stream).Abort))
	b.timeEach(func() { out.SendListener(context.Background(), 1, ln, b.sent) })
}

func (b *batch) trickleIPC() {
	fd, peer := b.socketPair()
	b.ipc(fd).OnMessage(func(m json.RawMessage) { b.add(len(m)) })
	b.trickle(peer, []byte(`"`+string(work.Fill(b.n-len(`""`)))+"\"\n"))
}
