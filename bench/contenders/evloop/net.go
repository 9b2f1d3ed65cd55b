package main

import (
	"context"
	"crypto/tls"
	"net/netip"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
)

// work.Service describes the first four. None of them gathers its writes by hand.
func init() {
	work.Register("echo", echo)
	work.Register("reply", reply)
	work.Register("fanout", fanout)
	work.Register("once", once)
	work.Register("proxy", proxy)
	work.Register("udp", udp)
	work.Register("dials", dials)
}

// listen accepts connections, over TLS with tls=1, which adopted=1 leaves to a tls.Listener.
func listen(l *evloop.Loop, onAccept func(*evloop.Stream)) *evloop.Listener {
	if work.On("starttls") {
		config := work.TLSConfig()
		return work.Must(l.Listen("tcp", work.Loopback, func(s *evloop.Stream) {
			s.StartTLS(context.Background(), config, work.Check)
			onAccept(s)
		}))
	}
	if work.On("adopted") {
		return work.Must(l.Serve(work.Must(tls.Listen("tcp", work.Loopback, work.TLSConfig())), onAccept))
	}
	if work.On("tls") {
		return work.Must(l.ListenTLS("tcp", work.Loopback, work.TLSConfig(), onAccept))
	}
	return work.Must(l.Listen("tcp", work.Loopback, onAccept))
}

// serve listens until the harness ends the program.
func serve(l *evloop.Loop, onAccept func(*evloop.Stream)) {
	work.Listening(listen(l, onAccept).Addr().String())
	run(l)
}

func echo() {
	if work.On("tasks") {
		echoInTasks()
		return
	}
	serve(newLoop(), func(s *evloop.Stream) {
		s.OnData(func(p []byte) int { return work.Must(s.Write(p)) })
	})
}

// serveMessages calls handle with each whole message.
func serveMessages(onAccept func(*evloop.Stream), handle func(from *evloop.Stream, message []byte)) {
	size := work.Int("size")
	serve(newLoop(), func(s *evloop.Stream) {
		onAccept(s)
		s.OnData(func(p []byte) int {
			if len(p) < size {
				return 0
			}
			handle(s, p[:size])
			return size
		})
	})
}

func reply() {
	serveMessages(func(*evloop.Stream) {}, func(s *evloop.Stream, message []byte) {
		work.Must(s.Write(message))
	})
}

func once() {
	serveMessages(func(*evloop.Stream) {}, func(s *evloop.Stream, message []byte) {
		work.Must(s.Write(message))
		work.Check(s.Close())
	})
}

func fanout() {
	var subscribers []*evloop.Stream
	subscribe := func(s *evloop.Stream) {
		subscribers = append(subscribers, s)
		work.Must(s.Write(work.Greeting))
	}
	serveMessages(subscribe, func(_ *evloop.Stream, message []byte) {
		for _, s := range subscribers {
			work.Must(s.Write(message))
		}
	})
}

// proxy joins connections in pairs as they arrive.
func proxy() {
	var waiting *evloop.Stream
	done := func(_ int64, err error) { work.Check(err) }
	serve(newLoop(), func(s *evloop.Stream) {
		if waiting == nil {
			waiting = s
			return
		}
		waiting.PipeTo(context.Background(), s, done)
		s.PipeTo(context.Background(), waiting, done)
		waiting = nil
	})
}

func udp() {
	l := newLoop()
	u := work.Must(l.ListenUDP("udp", work.Loopback))
	u.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
		work.Check(err)
		u.SendTo(p, from, nil)
	})
	work.Listening(u.LocalAddr().String())
	run(l)
}

func dials() {
	l, addr := newLoop(), work.Sink()
	work.Measure(func(n int) {
		finished := 0
		startLanes(n, work.Int("flight"), &finished, func(finish func()) func() {
			done := func(s *evloop.Stream, err error) {
				work.Must(s, err).Abort()
				finish()
			}
			return func() { l.Dial(context.Background(), "tcp", addr, done) }
		})
		run(l)
		work.Expect("dials", finished, n)
	}).Report()
}
