package main

import (
	"context"
	"errors"
	"log"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

func init() {
	operations["write-bytes"] = (*batch).writeBytes
	operations["write"] = func(b *batch) { b.write(b.consume) }
	operations["message"] = func(b *batch) { b.write(b.consumeWhole) }
	operations["nibble"] = func(b *batch) { b.write(func(p []byte) int { return b.consume(p[:1]) }) }
	operations["flushes"] = (*batch).flushes
	operations["trickle"] = (*batch).trickleStream
	operations["conn"] = (*batch).conn
	operations["pipe"] = (*batch).pipe
	operations["sendfiles"] = (*batch).sendFiles
	operations["streams"] = (*batch).streams
	operations["shutdown"] = (*batch).shutdown
	operations["watchers"] = (*batch).watchers
	operations["dial"] = (*batch).dials
	operations["datagrams"] = (*batch).datagrams
	operations["pause"] = (*batch).pauses
	operations["idle-timeout"] = func(b *batch) { b.timeouts((*evloop.Stream).SetIdleTimeout) }
	operations["read-timeout"] = func(b *batch) { b.timeouts((*evloop.Stream).SetReadTimeout) }
	operations["write-timeout"] = (*batch).writeTimeouts
	operations["detach"] = (*batch).detaches
	operations["serve"] = (*batch).serves
	operations["adopt-udp"] = (*batch).adoptUDP
	operations["dial-udp"] = (*batch).dialUDP
}

var oneByte = work.Fill(1)

// connect returns both ends of a loopback connection.
func (b *batch) connect() (near, far *evloop.Stream) {
	var ln *evloop.Listener
	ln = listen(b.Loop, func(s *evloop.Stream) {
		far = s
		work.Check(ln.Close())
	})
	dial(context.Background(), b.Loop, ln.Addr().String(), func(s *evloop.Stream, err error) { near = work.Must(s, err) })
	run(b.Loop)
	return near, far
}

// drained returns a stream whose peer discards its input, without keeping the loop alive.
func (b *batch) drained() *evloop.Stream {
	near, far := b.connect()
	far.OnData(func(p []byte) int { return len(p) })
	far.Unref()
	return near
}

// socketPair returns a descriptor for the caller to close, and its peer, which lasts as long as the batch.
func (b *batch) socketPair() (fd, peer int) {
	fds := work.Must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0))
	b.afterwards(func() { work.Check(syscall.Close(fds[1])) })
	return fds[0], fds[1]
}

func (b *batch) adopt(fd int) *evloop.Stream {
	return work.Must(b.AdoptFile(os.NewFile(uintptr(fd), "socket")))
}

func (b *batch) consume(p []byte) int {
	b.add(len(p))
	return len(p)
}

func (b *batch) consumeWhole(p []byte) int {
	if len(p) < b.n {
		return 0
	}
	return b.consume(p)
}

func (b *batch) writeBytes() {
	near, far := b.connect()
	far.OnData(b.consume)
	b.timeEach(func() { work.Must(near.Write(oneByte)) })
}

func (b *batch) write(onData func([]byte) int) {
	near, far := b.connect()
	far.OnData(onData)
	data := work.Fill(b.n)
	b.time(func() { work.Must(near.Write(data)) })
}

func (b *batch) flushes() {
	s, done := b.drained(), b.succeeded
	b.timeEach(func() {
		work.Must(s.Write(oneByte))
		s.Flush(done)
	})
}

// trickle writes one byte of message in each tick, so that each is read by itself.
func (b *batch) trickle(fd int, message []byte) {
	b.time(func() {
		var idle *evloop.Hook
		idle = b.NewIdle(func() {
			work.Must(syscall.Write(fd, message[:1]))
			if message = message[1:]; len(message) == 0 {
				idle.Stop()
			}
		})
	})
}

func (b *batch) trickleStream() {
	fd, peer := b.socketPair()
	b.adopt(fd).OnData(b.consumeWhole)
	b.trickle(peer, work.Fill(b.n))
}

func (b *batch) conn() {
	near, far := b.connect()
	out, in, data := near.Conn(), far.Conn(), work.Fill(b.n)
	b.time(func() {
		b.Async(context.Background(), func(*evloop.Task) error {
			_, err := out.Write(data)
			return err
		}, work.Check)
		b.Async(context.Background(), func(*evloop.Task) error {
			for buffer := make([]byte, 512); b.done < b.n; {
				b.add(work.Must(in.Read(buffer)))
			}
			return nil
		}, work.Check)
	})
}

func (b *batch) pipe() {
	source, in := b.connect()
	out, sink := b.connect()
	sink.OnData(b.consume)
	data := work.Fill(b.n)
	b.time(func() {
		in.PipeTo(context.Background(), out, nil)
		work.Must(source.Write(data))
	})
}

func (b *batch) sendFiles() {
	f, s := open(b.Loop, b.tempFile(1), os.O_RDONLY), b.drained()
	timeRequests(b, func(ctx context.Context, done func(int64, error)) { s.SendFile(ctx, f, 0, 1, done) })
}

// sockets returns n descriptors for the caller to close, whose peers are silent.
func (b *batch) sockets() []int {
	return collect(b.n, func() int {
		fd, _ := b.socketPair()
		return fd
	})
}

// streams has peers that have finished sending, since Close would wait a while for a silent one.
func (b *batch) streams() {
	fds := collect(b.n, func() int {
		fd, peer := b.socketPair()
		work.Check(syscall.Shutdown(peer, syscall.SHUT_WR))
		return fd
	})
	b.time(func() {
		for _, fd := range fds {
			s := b.adopt(fd)
			s.OnClose(b.succeeded)
			work.Must(s.Write(oneByte))
			work.Check(s.Close())
		}
	})
}

// shutdown closes a stream in each tick, as they end one by one in a server that drains.
func (b *batch) shutdown() {
	var next func()
	var streams []*evloop.Stream
	for _, fd := range b.sockets() {
		s := b.adopt(fd)
		s.OnData(b.consume)
		s.OnClose(func(err error) {
			if b.succeeded(err); b.done < b.n {
				next()
			}
		})
		streams = append(streams, s)
	}
	next = func() {
		s := streams[b.done]
		b.Immediate(func() { work.Check(s.Close()) })
	}
	b.OnShutdown(next)
	b.time(func() { b.Shutdown(time.Minute) })
}

func (b *batch) watchers() {
	fds := b.sockets()
	b.time(func() {
		for _, fd := range fds {
			var w *evloop.Watcher
			w = work.Must(b.Watch(fd, evloop.Writable, func(evloop.Events) { b.succeeded(w.Close()) }))
		}
	})
	for _, fd := range fds {
		work.Check(syscall.Close(fd))
	}
}

// dials has the server close first and the client then reset, which leaves no port waiting to be reused.
func (b *batch) dials() {
	ln := listen(b.Loop, func(s *evloop.Stream) { work.Check(s.Close()) })
	ln.Unref()
	addr := ln.Addr().String()
	timeRequests(b, func(ctx context.Context, done func(*evloop.Stream, error)) {
		dial(ctx, b.Loop, addr, func(s *evloop.Stream, err error) {
			work.Must(s, err).OnData(b.consume)
			s.OnEnd(func([]byte) { s.Abort() })
			done(s, nil)
		})
	})
}

// datagrams sends to a socket that does not read, so it times the sending alone.
func (b *batch) datagrams() {
	u := work.Must(b.ListenUDP("udp", work.Loopback))
	to, done := u.LocalAddr(), b.succeeded
	b.timeEach(func() { u.SendTo(oneByte, to, done) })
}

// pauses keeps each stream paused for a tick with a byte waiting, which it then reads.
func (b *batch) pauses() {
	streams := collect(b.n, func() *evloop.Stream {
		fd, peer := b.socketPair()
		work.Must(syscall.Write(peer, oneByte))
		s := b.adopt(fd)
		s.OnData(b.consume)
		return s
	})
	b.time(func() {
		scattered(streams, (*evloop.Stream).Pause)
		work.Check(b.RunNoWait())
		work.Expect("bytes read while paused", b.done, 0)
		scattered(streams, (*evloop.Stream).Resume)
	})
}

func (b *batch) writeTimeouts() {
	data := work.Fill(512 << 10) // more than the kernel takes
	b.timeouts(func(s *evloop.Stream, d time.Duration) {
		s.SetMaxBacklog(len(data))
		s.SetWriteTimeout(d)
		work.Must(s.Write(data))
	})
}

func (b *batch) detaches() {
	streams := collect(b.n, func() *evloop.Stream {
		fd, _ := b.socketPair()
		return b.adopt(fd)
	})
	done := func(conn net.Conn, err error) {
		work.Must(b.Adopt(work.Must(conn, err), nil))
		b.done++
	}
	b.time(func() { scattered(streams, func(s *evloop.Stream) { s.Detach(context.Background(), done) }) })
}

func (b *batch) timeouts(set func(*evloop.Stream, time.Duration)) {
	streams := collect(b.n, func() *evloop.Stream {
		fd, _ := b.socketPair()
		s := b.adopt(fd)
		s.OnData(b.consume)
		s.OnClose(func(err error) {
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				log.Fatalf("an idle stream ended with %v", err)
			}
			b.done++
		})
		return s
	})
	b.time(func() { scattered(streams, func(s *evloop.Stream) { set(s, time.Microsecond) }) })
}

// closeCounted closes a handle that has just been opened, and counts it once it has closed.
func (b *batch) closeCounted(h evloop.Handle) {
	h.OnClose(b.succeeded)
	work.Check(h.Close())
}

// adoptAll times handing n of the standard library's sockets to the loop, and closing them.
func adoptAll[S any](b *batch, open func() S, adopt func(S) (evloop.Handle, error)) {
	sockets := collect(b.n, open)
	b.time(func() {
		handles := make([]evloop.Handle, b.n)
		for i, socket := range sockets {
			handles[i] = work.Must(adopt(socket))
		}
		scattered(handles, b.closeCounted)
	})
}

func (b *batch) serves() {
	adoptAll(b, func() net.Listener { return work.Must(net.Listen("tcp", work.Loopback)) },
		func(ln net.Listener) (evloop.Handle, error) { return b.Serve(ln, (*evloop.Stream).Abort) })
}

func (b *batch) adoptUDP() {
	adoptAll(b, func() net.PacketConn { return work.Must(net.ListenPacket("udp", work.Loopback)) },
		func(c net.PacketConn) (evloop.Handle, error) { return b.AdoptUDP(c.(*net.UDPConn)) })
}

func (b *batch) dialUDP() {
	addr := work.Must(b.ListenUDP("udp", work.Loopback)).LocalAddr().String()
	dialled := func(u *evloop.UDP, err error) { b.closeCounted(work.Must(u, err)) }
	b.timeEach(func() { b.DialUDP(context.Background(), "udp", addr, dialled) })
}
