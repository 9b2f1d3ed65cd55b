package soak

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
)

var (
	limits = flag.Bool("limits", false, "push each default limit past its edge")
	capped = flag.Bool("capped", false, "set by -limits for its child processes")
)

// The defaults, as documented.
const (
	mib          = 1 << 20
	queueLimit   = 1 << 20
	highWater    = 64 << 10
	maxBacklog   = 64 * mib
	loopBacklog  = 1024 * mib
	maxInput     = 64 * mib
	closeTimeout = 30 * time.Second
)

func TestLimits(t *testing.T) {
	if !*limits {
		t.Skip("needs -limits")
	}
	for _, c := range []struct {
		name string
		cap  uint64 // in MiB, on top of what the process starts with
		push func(*testing.T, *evloop.Loop)
	}{
		{"CloseTimeout", 128, pushCloseTimeout},
		{"Posts", 128, pushPosts},
		{"Submit", 768, pushJobs(evloop.Submit[int], true)},
		{"Compute", 768, pushJobs(evloop.Compute[int], true)},
		{"Go", 4608, pushJobs(evloop.Go[int], false)},
		{"HighWater", 64, pushHighWater},
		{"Backlog", 192, pushBacklog},
		{"LoopBacklog", 1536, pushLoopBacklog},
		{"Input", 512, pushInput},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !*capped {
				t.Parallel()
				runCapped(t, c.cap)
				return
			}
			capMemory(t, c.cap*mib)
			l, err := evloop.New(nil)
			must(t, err)
			c.push(t, l)
			must(t, l.Close())
		})
	}
}

// runCapped runs the current test again in a child, which dies if it passes its cap.
func runCapped(t *testing.T, limit uint64) {
	cmd := exec.Command(os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.v", "-test.timeout="+patience.String(), "-limits", "-capped")
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("%v\n%s", err, out[:min(len(out), 4096)])
	}
	t.Logf("%d MiB resident at most, under a cap of %d", cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10, limit)
}

// capMemory limits writable mappings. A limit on the address space would also count
// what the runtime merely reserves.
func capMemory(t *testing.T, more uint64) {
	statm, err := os.ReadFile("/proc/self/statm")
	must(t, err)
	pages, err := strconv.ParseUint(strings.Fields(string(statm))[5], 10, 64)
	must(t, err)
	debug.SetMemoryLimit(int64(more - max(more/8, 32*mib))) // garbage is not what is being measured
	limit := pages*uint64(os.Getpagesize()) + more
	must(t, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}))
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func run(t *testing.T, l *evloop.Loop) { must(t, l.Run(context.Background())) }

func pushPosts(t *testing.T, l *evloop.Loop) {
	ran := 0
	count := func() { ran++ }
	for range queueLimit {
		must(t, l.Post(count))
	}
	for range 16 * queueLimit {
		if err := l.Post(count); !errors.Is(err, evloop.ErrQueueFull) {
			t.Fatalf("a post past the limit got %v", err)
		}
	}
	run(t, l)
	must(t, l.Post(count))
	if run(t, l); ran != queueLimit+1 {
		t.Errorf("%d posts ran, want %d", ran, queueLimit+1)
	}
}

type startJob = func(context.Context, *evloop.Loop, func(context.Context) (int, error), func(int, error))

// pushJobs starts jobs that wait at a gate. Those that have a slot do not count as waiting.
func pushJobs(start startJob, slots bool) func(*testing.T, *evloop.Loop) {
	return func(t *testing.T, l *evloop.Loop) {
		gate, finished, refused := make(chan struct{}), 0, 0
		var begun atomic.Int64
		work := func(context.Context) (int, error) {
			begun.Add(1)
			<-gate
			return 0, nil
		}
		done := func(_ int, err error) {
			if err == nil {
				finished++
			} else if refused++; !errors.Is(err, evloop.ErrQueueFull) {
				t.Fatalf("a job got %v", err)
			}
		}
		const offered = 4 * queueLimit
		for i := range offered {
			if start(context.Background(), l, work, done); i%4096 == 0 {
				must(t, l.RunNoWait())
			}
		}
		want := queueLimit
		if slots {
			want += int(begun.Load())
		}
		close(gate)
		if run(t, l); finished != want || refused != offered-want {
			t.Errorf("%d jobs finished and %d were refused, want %d and %d", finished, refused, want, offered-want)
		}
	}
}

// accepted returns a stream and its peer, which does nothing by itself.
func accepted(t *testing.T, l *evloop.Loop) (s *evloop.Stream, peer *net.TCPConn, cause *error) {
	ln, err := l.Listen("tcp", "127.0.0.1:0", func(accepted *evloop.Stream) { s = accepted })
	must(t, err)
	peer, err = net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	must(t, err)
	t.Cleanup(func() { _ = peer.Close() })
	for s == nil {
		must(t, l.RunOnce())
	}
	must(t, ln.Close())
	cause = new(errors.New("still open"))
	s.OnClose(func(err error) { *cause = err })
	return s, peer, cause
}

// fill writes until the stream's backlog is size.
func fill(t *testing.T, s *evloop.Stream, size int) {
	for s.Buffered() < size {
		_, err := s.Write(zeros[:min(len(zeros), size-s.Buffered())])
		must(t, err)
	}
}

var zeros [mib]byte

// flood sends size bytes and the end, unless the connection fails.
func flood(peer *net.TCPConn, size int) {
	for ; size > 0; size -= len(zeros) {
		if _, err := peer.Write(zeros[:min(size, len(zeros))]); err != nil {
			return
		}
	}
	_ = peer.CloseWrite()
}

func wantReset(t *testing.T, peer net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, peer)
	wantErr(t, err, syscall.ECONNRESET)
}

func pushHighWater(t *testing.T, l *evloop.Loop) {
	const size = 512 * mib
	s, peer, cause := accepted(t, l)
	echoed, full := make(chan int64), make(chan struct{})
	announce := sync.OnceFunc(func() { time.AfterFunc(200*time.Millisecond, func() { close(full) }) })
	s.OnData(func(p []byte) int {
		if s.Buffered() > highWater {
			t.Fatalf("OnData was called with a backlog of %d", s.Buffered())
		}
		_, err := s.Write(p)
		if must(t, err); s.Buffered() > highWater {
			announce()
		}
		return len(p)
	})
	go flood(peer, size)
	go func() {
		<-full
		n, _ := io.Copy(io.Discard, peer) // a failure shows in the count
		echoed <- n
	}()
	run(t, l)
	if n := <-echoed; n != size || *cause != nil {
		t.Errorf("%d of %d bytes came back, and the stream closed with %v", n, size, *cause)
	}
}

func pushBacklog(t *testing.T, l *evloop.Loop) {
	for range 8 { // more in all than the cap
		s, peer, cause := accepted(t, l)
		fill(t, s, maxBacklog)
		_, err := s.Write(zeros[:1])
		wantErr(t, err, evloop.ErrBufferFull)
		run(t, l)
		wantErr(t, *cause, evloop.ErrBufferFull)
		wantReset(t, peer)
	}
}

func pushLoopBacklog(t *testing.T, l *evloop.Loop) {
	const share = 32 * mib
	var streams []*evloop.Stream
	var peers []net.Conn
	var causes []*error
	for range loopBacklog / share {
		s, peer, cause := accepted(t, l)
		streams, peers, causes = append(streams, s), append(peers, peer), append(causes, cause)
	}
	// The loop does not run meanwhile, so the kernel takes no more of a backlog.
	const furthest = 5
	for i, s := range streams {
		fill(t, s, share-mib)
		if i == furthest {
			fill(t, s, share-mib+len(streams)*mib)
		}
	}
	if got := l.Stats().Buffered; got != loopBacklog {
		t.Fatalf("the loop holds %d bytes, want %d", got, loopBacklog)
	}
	_, err := streams[0].Write(zeros[:1])
	must(t, err)
	must(t, l.RunNoWait())
	for i, cause := range causes {
		if errors.Is(*cause, evloop.ErrBufferFull) != (i == furthest) {
			t.Errorf("stream %d: %v; stream %d is the furthest behind", i, *cause, furthest)
		}
	}
	wantReset(t, peers[furthest])
	for range 2 * maxBacklog / mib { // several times the limit, in all
		for _, s := range streams {
			if _, _ = s.Write(zeros[:]); l.Stats().Buffered > loopBacklog {
				t.Fatalf("the loop holds %d bytes", l.Stats().Buffered)
			}
		}
	}
	run(t, l)
	for _, cause := range causes {
		wantErr(t, *cause, evloop.ErrBufferFull)
	}
}

func pushInput(t *testing.T, l *evloop.Loop) {
	for _, c := range []struct {
		size int
		want error
	}{{maxInput, io.ErrUnexpectedEOF}, {maxInput + 1, evloop.ErrBufferFull}, {1024 * mib, evloop.ErrBufferFull}} {
		s, peer, cause := accepted(t, l)
		s.OnData(func([]byte) int { return 0 })
		go flood(peer, c.size)
		run(t, l)
		wantErr(t, *cause, c.want)
	}
}

func pushCloseTimeout(t *testing.T, l *evloop.Loop) {
	s, peer, cause := accepted(t, l)
	fill(t, s, maxBacklog/2)
	start := time.Now()
	must(t, s.Close())
	run(t, l)
	wantErr(t, *cause, os.ErrDeadlineExceeded)
	if waited := time.Since(start); waited < closeTimeout || waited >= 2*closeTimeout {
		t.Errorf("the stream was aborted after %v, want %v", waited, closeTimeout)
	}
	wantReset(t, peer)
}
