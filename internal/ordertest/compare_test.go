package ordertest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/evloop/evloop/internal/testos"
)

var (
	peersFlag  = flag.String("peers", "", "compare with the libuv and Node under this `prefix`, not with the recordings")
	seedsFlag  = flag.Int("seeds", 1000, "with -peers: how many programs to run on each peer")
	firstFlag  = flag.Uint64("first", 0, "with -peers: the first `seed` (default: a random one)")
	recordFlag = flag.Bool("record", false, "with -peers: renew the recordings, whose seeds are fixed")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(testos.JSEvents)) }

// A peer is an event loop to compare with, and the language of programs that it shares with evloop.
type peer struct {
	name      string
	recorded  int // how many traces testdata keeps
	generate  func(seed uint64) program
	interpret func(*machine)
	build     func(t *testing.T, prefix string) driver
}

// A sample is what a peer did with the program of one seed.
type sample struct {
	seed     uint64
	checksum uint32 // of the program
	trace    string
}

// compare checks evloop against p, in the way that the flags ask for.
func compare(t *testing.T, p peer) {
	if *peersFlag != "" && !*recordFlag {
		compareLive(t, p)
		return
	}
	if *recordFlag {
		record(t, p)
	}
	samples, err := loadRecording(p.name)
	if err != nil || len(samples) != p.recorded {
		t.Fatalf("read %d of %d recorded traces, error: %v", len(samples), p.recorded, err)
	}
	p.checkAll(t, samples)
}

func compareLive(t *testing.T, p peer) {
	if *seedsFlag < 1 {
		t.Fatal("-seeds must be at least 1")
	}
	first := *firstFlag
	if first == 0 {
		first = 1 + rand.Uint64N(1e12)
	}
	d := p.build(t, *peersFlag)
	samples := make([]sample, *seedsFlag)
	for i := range samples {
		samples[i] = p.sample(t, d, first+uint64(i))
	}
	p.checkAll(t, samples)
}

func record(t *testing.T, p peer) {
	if *peersFlag == "" {
		t.Fatal("-record needs -peers")
	}
	d := p.build(t, *peersFlag)
	samples := make([]sample, p.recorded)
	for i := range samples {
		samples[i] = p.sample(t, d, uint64(i+1))
	}
	if err := saveRecording(p.name, samples); err != nil {
		t.Fatal(err)
	}
}

func (p peer) sample(t *testing.T, d driver, seed uint64) sample {
	prog := p.generate(seed)
	trace, err := d.run(t.Context(), prog)
	if err != nil {
		t.Fatalf("seed %d on %s: %v", seed, p.name, err)
	}
	return sample{seed, prog.checksum(), trace}
}

// checkAll leaves out, on the portable back end, the programs that watch a descriptor.
func (p peer) checkAll(t *testing.T, samples []sample) {
	checked := 0
	for _, s := range samples {
		if !testos.Portable || !p.generate(s.seed).uses("watch") {
			p.check(t, s)
			checked++
		}
	}
	if checked == 0 {
		t.Skip("every program uses Watch, which the portable back end lacks")
	}
	t.Logf("%d of %d programs from seed %d ran as on %s", checked, len(samples), samples[0].seed, p.name)
}

func (p peer) check(t *testing.T, want sample) {
	prog := p.generate(want.seed)
	if prog.checksum() != want.checksum {
		t.Fatalf("seed %d no longer gives the recorded program; run with -peers PREFIX -record", want.seed)
	}
	if got := traceOf(t, prog, p.interpret); got != want.trace {
		t.Fatalf("seed %d runs differently on %s\n\nprogram, a line for each callback:\n%s\ntrace:\n%s",
			want.seed, p.name, prog, divergence(got, want.trace, p.name))
	}
}

// divergence shows what two unequal traces have in common, then the line where they part.
func divergence(got, want, peerName string) string {
	g, w := strings.Split(got, "\n"), strings.Split(want, "\n")
	i := 0
	for i < min(len(g), len(w))-1 && g[i] == w[i] {
		i++
	}
	return fmt.Sprintf("%s\nthen evloop: %q\nbut %7s: %q", strings.Join(g[:i], "\n"), g[i], peerName, w[i])
}
