package soak

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/evloop/evloop/internal/testcert"
	"github.com/evloop/evloop/internal/testos"
)

var (
	duration = flag.Duration("duration", 2*time.Second, "how long the soak goes on starting loops")
	conns    = flag.Int("conns", 40, "how many peers the soak keeps connected")
	seed     = flag.Uint64("seed", 1, "the seed of the soak's choices")
)

// patience is how long anything may take before it counts as a hang.
const patience = 2 * time.Minute

// soak is what the rounds share.
type soak struct {
	*testing.T
	blob     []byte // every payload is a part of it
	blobFile string
	identity *testcert.Identity
	dir      string
	maxHeap  uint64 // 0 until the first round has warmed the runtime's caches
	totalsMu sync.Mutex
	totals   map[string]int // of what has happened
}

func TestSoak(t *testing.T) {
	testos.NeedUnix(t, "the programs, resets and Unix sockets that the soak mixes")
	t.Logf("-seed %d -conns %d -duration %v", *seed, *conns, *duration)
	s := newSoak(t)
	goroutines, descriptors := goleak.IgnoreCurrent(), testos.OpenDescriptors(t)
	rng := rand.New(rand.NewPCG(*seed, 0))
	firstEnding := rng.IntN(int(endings))
	for n, start := 0, time.Now(); (n < int(endings) || time.Since(start) < *duration) && !t.Failed(); n++ {
		length := rng.Int64N(int64(*duration/8) + 1)
		hang := time.AfterFunc(time.Duration(length)+2*patience, func() {
			debug.SetTraceback("all")
			panic(fmt.Sprintf("round %d of -seed %d hangs", n, *seed))
		})
		s.runRound(n, fork(rng), ending((firstEnding+n)%int(endings)), time.Duration(length))
		hang.Stop()

		goleak.VerifyNone(t, goroutines)
		if now := testos.OpenDescriptors(t); now != descriptors {
			t.Errorf("round %d left %d descriptors open, and %d were at the start", n, now, descriptors)
		}
		if testos.HasChild(-1) {
			t.Errorf("round %d left a child behind", n)
		}
		if n == 0 {
			// The runtime keeps a record for as many goroutines as there ever were at once.
			s.maxHeap = liveHeap() + 1<<20 + uint64(*conns)<<11
		}
		s.checkHeap(fmt.Sprint("round ", n), 0)
	}
	s.totalsMu.Lock()
	defer s.totalsMu.Unlock()
	for _, what := range slices.Sorted(maps.Keys(s.totals)) {
		t.Logf("%12d %s", s.totals[what], what)
	}
	t.Logf("%12d bytes of heap at the end, of %d allowed", liveHeap(), s.maxHeap)
}

func newSoak(t *testing.T) *soak {
	// A Unix socket's path must be short, and t.TempDir's is not on macOS.
	dir, err := os.MkdirTemp("", "soak")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	s := &soak{T: t, blob: make([]byte, 8<<20), dir: dir, identity: testcert.New("soak"), totals: map[string]int{}}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.blob)
	s.blobFile = filepath.Join(dir, "blob")
	must(t, os.WriteFile(s.blobFile, s.blob, 0o600))
	return s
}

// payload picks a part of the blob of up to 2^bits bytes, and is as likely to pick any
// order of size as another.
func (s *soak) payload(rng *rand.Rand, bits int) (off int, p []byte) {
	size := rng.IntN(1<<rng.IntN(bits+1) + 1)
	off = rng.IntN(len(s.blob) - size + 1)
	return off, s.blob[off : off+size]
}

func (s *soak) checkHeap(round string, extra uint64) {
	if s.maxHeap == 0 {
		return
	}
	now := liveHeap()
	// The runtime can hold on to a closed loop for a few more collections. A leak stays.
	for tries := 0; now > s.maxHeap+extra && tries < 3; tries++ {
		now = liveHeap()
	}
	if now > s.maxHeap+extra {
		s.Errorf("%s left %d bytes of heap, want at most %d", round, now, s.maxHeap+extra)
	}
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // a sync.Pool survives one
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

// fork returns a generator for another goroutine or activity.
func fork(rng *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(rng.Uint64(), rng.Uint64())) }

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
