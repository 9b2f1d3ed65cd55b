//go:build faults

package test_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/fault"
	"github.com/evloop/evloop/internal/testos"
)

// A loop that backs off makes about ten calls in an outage, and one that spins thousands.
const (
	outageLength = 60 * time.Millisecond
	outageCalls  = 40
)

// injectOutage fails the calls with errno for outageLength from the first, and fails
// the test if the loop does not meet the outage or spins in it.
func injectOutage(t *testing.T, errno syscall.Errno, calls ...fault.Call) {
	var began atomic.Pointer[time.Time]
	var failed atomic.Int64
	t.Cleanup(fault.Inject(fault.Plan{Errno: func(call fault.Call) syscall.Errno {
		if !slices.Contains(calls, call) {
			return 0
		}
		if began.CompareAndSwap(nil, new(time.Now())); time.Since(*began.Load()) > outageLength {
			return 0
		}
		failed.Add(1)
		return errno
	}}))
	t.Cleanup(func() {
		if n := failed.Load(); n == 0 || n > outageCalls {
			t.Errorf("%d calls failed with %q in %v, want 1 to %d", n, errno, outageLength, outageCalls)
		}
	})
}

// injectAlways fails every call of one kind.
func injectAlways(t *testing.T, errno syscall.Errno, kind fault.Call) {
	t.Cleanup(fault.Inject(fault.Plan{Errno: func(call fault.Call) syscall.Errno {
		if call == kind {
			return errno
		}
		return 0
	}}))
}

func faultPayload(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

// faultExchange has serve answer one client, who sends up and must get want.
func faultExchange(t *testing.T, l *evloop.Loop, up, want []byte, serve func(*evloop.Stream)) {
	var ln *evloop.Listener
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		must(t, ln.Close())
		s.OnClose(func(err error) { wantErr(t, err, nil) })
		serve(s)
	})
	must(t, err)
	conn, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	must(t, err)
	defer conn.Close()
	sent, got := make(chan error, 1), make(chan []byte, 1)
	go func() {
		_, err := conn.Write(up)
		sent <- errors.Join(err, conn.CloseWrite())
	}()
	go func() {
		p, err := io.ReadAll(conn)
		wantErr(t, err, nil)
		got <- p
	}()
	run(t, l)
	must(t, await(t, sent))
	if p := await(t, got); !bytes.Equal(p, want) {
		t.Errorf("the client got %d bytes that are not the %d sent", len(p), len(want))
	}
}

func TestFaultsDelayStreamsWithoutSpinningOrLoss(t *testing.T) {
	data, ctx := faultPayload(2<<20), context.Background()
	name := filepath.Join(t.TempDir(), "data")
	must(t, os.WriteFile(name, data, 0o600))
	copied := func(t *testing.T) func(int64, error) {
		return func(n int64, err error) {
			if n != int64(len(data)) || err != nil {
				t.Errorf("done got %d, %v, want %d bytes", n, err, len(data))
			}
		}
	}
	echo := func(t *testing.T, l *evloop.Loop) {
		faultExchange(t, l, data, data, func(s *evloop.Stream) {
			s.OnData(func(p []byte) int { _, _ = s.Write(p); return len(p) })
		})
	}
	pipe := func(t *testing.T, l *evloop.Loop) {
		faultExchange(t, l, data, data, func(s *evloop.Stream) { s.PipeTo(ctx, s, copied(t)) })
	}
	writeAndClose := func(t *testing.T, l *evloop.Loop) {
		faultExchange(t, l, nil, data, func(s *evloop.Stream) { _, _ = s.Write(data); _ = s.Close() })
	}
	sendFile := func(t *testing.T, l *evloop.Loop) {
		faultExchange(t, l, nil, data, func(s *evloop.Stream) {
			l.Open(ctx, name, func(f *evloop.File, err error) {
				must(t, err)
				s.SendFile(ctx, f, 0, -1, copied(t))
				must(t, errors.Join(f.Close(), s.Close()))
			})
		})
	}
	for _, c := range []struct {
		name  string
		errno syscall.Errno
		calls []fault.Call
		run   func(*testing.T, *evloop.Loop)
	}{
		{"write", syscall.ENOBUFS, []fault.Call{fault.Write}, echo},
		{"read", syscall.ENOBUFS, []fault.Call{fault.Read}, echo},
		{"Close", syscall.ENOBUFS, []fault.Call{fault.Write}, writeAndClose},
		{"PipeTo", syscall.ENOBUFS, []fault.Call{fault.Write, fault.SpliceOut}, pipe},
		{"SendFile", syscall.ENOBUFS, []fault.Call{fault.SendFile}, sendFile},
		{"accept without buffers", syscall.ENOBUFS, []fault.Call{fault.Accept}, echo},
		{"accept without descriptors", syscall.EMFILE, []fault.Call{fault.Accept}, echo},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLoop(t, &evloop.Options{Logger: slog.New(slog.DiscardHandler)})
			injectOutage(t, c.errno, c.calls...)
			c.run(t, l)
		})
	}
	for name, kind := range map[string]fault.Call{"in": fault.SpliceIn, "out": fault.SpliceOut} {
		for _, errno := range []syscall.Errno{syscall.ENOBUFS, syscall.EINVAL, syscall.ENOSYS, syscall.EPERM} {
			t.Run("PipeTo cannot splice "+name+": "+errno.Error(), func(t *testing.T) {
				l := newLoop(t, nil)
				injectAlways(t, errno, kind)
				pipe(t, l)
			})
		}
	}
}

func TestFaultsThatLastEndAClosingStream(t *testing.T) {
	l := newLoop(t, &evloop.Options{CloseTimeout: 50 * time.Millisecond})
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	s, err := l.AdoptFile(w)
	must(t, err)
	injectAlways(t, syscall.ENOBUFS, fault.Write)
	var cause error
	s.OnClose(func(err error) { cause = err })
	_, err = s.Write([]byte("stuck"))
	must(t, errors.Join(err, s.Close()))
	run(t, l)
	wantErr(t, cause, os.ErrDeadlineExceeded)
}

func TestFaultsDelayDatagramsWithoutSpinningOrLoss(t *testing.T) {
	for name, call := range map[string]fault.Call{"send": fault.Send, "receive": fault.Receive} {
		t.Run(name, func(t *testing.T) {
			l := newLoop(t, nil)
			u, err := l.ListenUDP("udp", "127.0.0.1:0")
			must(t, err)
			injectOutage(t, syscall.ENOBUFS, call)
			want, got := faultPayload(100), []byte(nil)
			u.OnDatagram(func(p []byte, _ netip.AddrPort, err error) {
				must(t, err)
				if got = append(got, p...); len(got) == len(want) {
					must(t, u.Close())
				}
			})
			for p := range slices.Chunk(want, 1) {
				u.SendTo(p, u.LocalAddr(), func(err error) { must(t, err) })
			}
			if run(t, l); !bytes.Equal(got, want) {
				t.Errorf("got % x\nwant % x", got, want)
			}
		})
	}
}

func TestFaultsThatLastFailDatagrams(t *testing.T) {
	l := newLoop(t, nil)
	u, err := l.ListenUDP("udp", "127.0.0.1:0")
	must(t, err)
	injectAlways(t, syscall.ENOBUFS, fault.Send)
	var tr trace
	for _, p := range []string{"a", "b"} {
		u.SendTo([]byte(p), u.LocalAddr(), func(err error) {
			wantErr(t, err, syscall.ENOBUFS)
			tr.add(p)
		})
	}
	run(t, l)
	tr.want(t, "a", "b")
}

func TestFaultsInPollDoNotMoveVirtualTime(t *testing.T) {
	l := newLoop(t, &evloop.Options{VirtualTime: true})
	testos.NeedProcesses(t)
	r, w, err := os.Pipe()
	must(t, err)
	must(t, w.Close())
	s, err := l.AdoptFile(r)
	must(t, err)
	var tr trace
	s.OnData(func(p []byte) int { return len(p) })
	s.OnEnd(func([]byte) { tr.add("end") })
	l.AfterFunc(time.Hour, tr.fn("timer"))
	left := 5
	defer fault.Inject(fault.Plan{Errno: func(call fault.Call) syscall.Errno {
		if call != fault.Poll || left == 0 {
			return 0
		}
		left--
		return syscall.EINTR
	}})()
	run(t, l)
	tr.want(t, "end", "timer")
}

// Each descriptor that a call makes is refused in turn. The call must then fail with
// the cause, or do without, and leak nothing either way.
func TestFaultsInOpeningAreReportedAndLeakNothing(t *testing.T) {
	ctx := context.Background()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	for name, start := range map[string]func(*evloop.Loop, func(error)){
		"New": func(_ *evloop.Loop, done func(error)) {
			l, err := evloop.New(nil)
			if err == nil {
				err = l.Close()
			}
			done(err)
		},
		"Listen": func(l *evloop.Loop, done func(error)) {
			ln, err := l.Listen("tcp", "127.0.0.1:0", func(*evloop.Stream) {})
			if err == nil {
				err = ln.Close()
			}
			done(err)
		},
		"ListenUDP": func(l *evloop.Loop, done func(error)) {
			_, err := l.ListenUDP("udp", "127.0.0.1:0")
			done(err)
		},
		"Dial": func(l *evloop.Loop, done func(error)) {
			l.Dial(ctx, "tcp", server.Addr().String(), func(_ *evloop.Stream, err error) { done(err) })
		},
		"Fork": func(l *evloop.Loop, done func(error)) {
			if p, err := l.Fork(tool("true"), evloop.PipeStdin|evloop.PipeStdout|evloop.PipeStderr); err != nil {
				done(err)
			} else {
				p.OnClose(done)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			checkLeaks(t)
			for allowed := int64(0); ; allowed++ {
				l, err := evloop.New(nil)
				must(t, err)
				var opened atomic.Int64
				stop := fault.Inject(fault.Plan{Errno: func(call fault.Call) syscall.Errno {
					if call == fault.Open && opened.Add(1) > allowed {
						return syscall.EMFILE
					}
					return 0
				}})
				result := errors.New("no result")
				start(l, func(err error) { result = err })
				run(t, l)
				stop()
				must(t, l.Close())
				if result == nil && allowed > 0 && opened.Load() <= allowed {
					return
				} else if (result != nil || allowed == 0) && !errors.Is(result, syscall.EMFILE) {
					t.Fatalf("with %d descriptors to spare: got %v, want EMFILE", allowed, result)
				}
			}
		})
	}
}
