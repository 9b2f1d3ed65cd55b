package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func samples(key string, values ...float64) []sample {
	var s []sample
	for _, v := range values {
		s = append(s, sample{key: v})
	}
	return s
}

func TestRowsAreConsistent(t *testing.T) {
	names := map[string]bool{}
	for _, r := range allRows() {
		if names[r.name] {
			t.Errorf("%s is listed twice", r.name)
		}
		names[r.name] = true
		if r.method == nil || r.job == "" || len(r.metrics) == 0 {
			t.Errorf("%s lacks a method, a job or metrics", r.name)
		}
		if r.sheet != nil && len(r.contenders) != len(r.sheet.columns) {
			t.Errorf("%s does not fill the columns of its sheet", r.name)
		}
		judged := []string{r.subject()}
		for _, target := range r.targets {
			judged = append(judged, target.peers...)
		}
		for _, name := range judged {
			if !slices.Contains(r.contenders, name) {
				t.Errorf("%s judges %s, which does not run", r.name, name)
			}
		}
	}
}

func TestJudgeComparesMediansWithTheBestPeer(t *testing.T) {
	rows := []row{{name: "r", metrics: timed, targets: []target{beat(3, "slow", "fast"), beat(3, "slow"), beat(1, "fast", "absent")}}}
	got := judge(rows, results{"r": {Samples: map[string][]sample{
		"evloop": samples("ns", 900, 10, 1),
		"fast":   samples("ns", 30, 10),
		"slow":   samples("ns", 30),
	}}})
	if len(got) != 2 || got[0].ratio != 2 || got[0].met || got[1].ratio != 3 || !got[1].met {
		t.Errorf("got %+v, want 2x missed, 3x met, and no verdict where a peer is absent", got)
	}
}

func TestNoVerdictFromSamplesOnBothSidesOfTheTarget(t *testing.T) {
	rows := []row{{name: "r", metrics: timed, targets: []target{beat(1.5, "peer"), beat(2, "peer"), beat(2.5, "peer")}}}
	got := judge(rows, results{"r": {Samples: map[string][]sample{"evloop": samples("ns", 1, 9, 10, 11, 99), "peer": samples("ns", 20)}}})
	if got[0].unclear || !got[1].unclear || got[2].unclear {
		t.Errorf("got %+v, want only 2x to be too close", got)
	}
}

func TestBrokenAllocationLimitIsShown(t *testing.T) {
	rows := []row{{name: "r", metrics: timed, allocs: atMost(1)}}
	for n, broken := range map[float64]bool{1.01: false, 2: true} {
		all := results{"r": {Samples: map[string][]sample{"evloop": {{"ns": 1, "allocs": n}}}}}
		if text := verdictTable(judge(rows, all)).markdown(); strings.Contains(text, "NO") != broken {
			t.Errorf("%v allocations:\n%s", n, text)
		}
	}
}

func TestRankingIsByShareOfTheTarget(t *testing.T) {
	got := ranked([]verdict{{title: "ahead", ratio: 1.1, want: 1}, {title: "near", ratio: 0.9, want: 1}, {title: "far", ratio: 10, want: 20}})
	if got[0].title != "far" || got[1].title != "near" {
		t.Errorf("got %+v, want far, near, ahead", got)
	}
}

func TestSheetLeadsWithWhatGrows(t *testing.T) {
	rows := []row{growthRow("flat", "f", 1, kib), growthRow("steep", "s", 1, kib), growthRow("unmeasured", "u", 1, kib)}
	costs := func(small, large float64) rowResult {
		return rowResult{Samples: map[string][]sample{"evloop+n=1": samples("ns", small), "evloop+n=1024": samples("ns", large)}}
	}
	got := growthSheet.table(rows, results{"growth/flat": costs(100, 200), "growth/steep": costs(10, 90)})
	want := table{
		{"growth/steep", "s (1, 1Ki)", "10.0 ns", "90.0 ns (9.00x) GROWS"},
		{"growth/flat", "f (1, 1Ki)", "100 ns", "200 ns (2.00x)"},
	}
	if !slices.EqualFunc(got[1:], want, slices.Equal) {
		t.Errorf("got %q, want %q", got[1:], want)
	}
}

func TestDifferentDigestsAreAFailure(t *testing.T) {
	r := rowResult{Samples: map[string][]sample{"a": samples("digest", 7), "b": samples("digest", 7, 8)}}
	if r.agree() == nil {
		t.Error("7 and 8 agreed")
	}
}

func TestChoose(t *testing.T) {
	rows := []row{{name: "a/x", contenders: []string{"evloop", "gnet", "gnet+batch"}}, {name: "b/x", contenders: []string{"node"}}}
	got, err := choose(rows, "x", "Gnet, ")
	if err != nil || len(got) != 1 || !slices.Equal(got[0].contenders, []string{"gnet", "gnet+batch"}) {
		t.Errorf("got %v, %v; want both variants of gnet", got, err)
	}
	for _, bad := range [][2]string{{"(", ""}, {"c/", ""}, {"a/", "node"}} {
		if _, err := choose(rows, bad[0], bad[1]); err == nil {
			t.Errorf("-run %q -only %q was accepted", bad[0], bad[1])
		}
	}
}

func TestMergeKeepsWhatCanStillBeCompared(t *testing.T) {
	all := results{"r": {Machine: "m", Samples: map[string][]sample{"a": samples("ns", 1), "b": samples("ns", 2)}}}
	all.merge("r", rowResult{Machine: "m", Samples: map[string][]sample{"a": samples("ns", 3)}})
	if a, b := all["r"].values("a", "ns"), all["r"].values("b", "ns"); !slices.Equal(slices.Concat(a, b), []float64{3, 2}) {
		t.Errorf("a is %v and b is %v, want a replaced and b kept", a, b)
	}
	all.merge("r", rowResult{Machine: "other", Samples: map[string][]sample{"a": samples("ns", 4)}})
	if _, kept := all["r"].Samples["b"]; kept {
		t.Error("kept a peer from another machine")
	}
}

func TestDocsRewritesOnlyTheMarkedParts(t *testing.T) {
	dir := t.TempDir()
	saved, page := filepath.Join(dir, "results.json"), filepath.Join(dir, "performance.md")
	all := results{"core/tick": {Samples: map[string][]sample{"evloop": samples("ns", 50), "libuv": samples("ns", 625)}}}
	if err := all.save(saved); err != nil {
		t.Fatal(err)
	}
	rewrite := func(text string) error {
		if err := os.WriteFile(page, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return writeDocs(dir, filepath.Join(dir, "figures.md"), saved)
	}
	if rewrite("head\n<!-- bench:targets -->stale") == nil {
		t.Error("a page with a marker missing was accepted")
	}
	if err := rewrite("head\n<!-- bench:targets -->stale<!-- /bench:targets -->\ntail\n"); err != nil {
		t.Fatal(err)
	}
	for file, wants := range map[string][]string{
		"performance.md":  {"head\n", "tail\n", "| 12.50x | 8x | yes |", "Not measured"},
		"figures.md":      {"| libuv | 625 ns |"},
		"performance.svg": {"empty tick / libuv: 12.50x"},
	} {
		text, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil || strings.Contains(string(text), "stale") {
			t.Errorf("%s was not rewritten (%v)", file, err)
		}
		for _, want := range wants {
			if !strings.Contains(string(text), want) {
				t.Errorf("%s lacks %q", file, want)
			}
		}
	}
}
