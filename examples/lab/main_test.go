package main

import (
	"bytes"
	"encoding/json"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop/internal/testos"
)

var small = size{hashTime: 5 * time.Millisecond, bytes: 64 << 10}

// The checks hold however loaded the machine is: none compares two speeds.
func TestJSONHasEveryRun(t *testing.T) {
	var out bytes.Buffer
	if err := run(&out, io.Discard, small, true); err != nil {
		t.Fatal(err)
	}
	var got struct {
		Go   string
		Runs map[string]struct {
			Samples, Bytes, N, ThreadpoolSize            int
			P50, P99, Max, WorkMs, WaveRatio, Speedup    float64
			FinishMs                                     []float64
			FullMs, FileReadMs, SocketReadMs, DNSQueryMs float64
		}
	}
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || got.Go != runtime.Version() {
		t.Fatalf("%v in %s", err, &out)
	}
	check := func(name string, ok bool) {
		t.Helper()
		if !ok {
			t.Errorf("%s: %+v", name, got.Runs[name])
		}
	}
	for _, name := range []string{"pbkdf2Sync", "pbkdf2Async", "jsonParse", "jsonParseAsync", "gzipSync", "gzipAsync"} {
		r := got.Runs[name]
		check(name, r.Samples > 0 && (r.WorkMs > 0 || testos.Windows) && r.P50 <= r.P99 && r.P99 <= r.Max) // whose clock moves in steps
		check(name, strings.HasPrefix(name, "pbkdf2") || r.Bytes >= small.bytes)
		check(name, strings.HasSuffix(name, "Async") || r.Max >= r.WorkMs)
	}
	for name, want := range map[string][2]int{"pool4": {4, 4}, "pool8": {8, 4}, "pool8big": {8, 8}} {
		r := got.Runs[name]
		check(name, [2]int{r.N, r.ThreadpoolSize} == want && len(r.FinishMs) == r.N && slices.IsSorted(r.FinishMs))
		check(name, (r.WaveRatio >= 1) == (r.N == 8) && (r.Speedup > 0) == (name == "pool8big"))
	}
	r := got.Runs["poolFull"]
	check("poolFull", r.FileReadMs >= r.FullMs && r.FullMs > 0 && r.SocketReadMs > 0 && r.DNSQueryMs > 0)
}

func TestDrawsResultsAndShowsProgress(t *testing.T) {
	var out, progress strings.Builder
	if err := run(&out, &progress, small, false); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"gzip   on loop", "8 jobs on 8 slots", "GOMAXPROCS", "ms waited", "█"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
	if !strings.Contains(progress.String(), "[11/11]") {
		t.Errorf("progress:\n%s", &progress)
	}
}
