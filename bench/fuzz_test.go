package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func FuzzResultLineIsRefusedOrCanBeSavedAndReadAgain(f *testing.F) {
	for _, seed := range []string{"ns=1.5 allocs=0\r\n", "ns=NaN", "ns=1e999", "ns=-Inf", "ns", "=1", "ns=1 ns=2", "a=0x1p-2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		fields := strings.Fields(line)
		s, err := parseSample(fields)
		if err != nil {
			return
		}
		if _, unnamed := s[""]; unnamed || len(s) != len(fields) {
			t.Fatalf("%q gave %v, which lacks a name or a value", line, s)
		}
		if _, err := json.Marshal(s); err != nil {
			t.Fatalf("%q cannot be saved: %v", line, err)
		}
		var printed []string
		for key, value := range s {
			printed = append(printed, fmt.Sprint(key, "=", value))
		}
		if again, err := parseSample(printed); err != nil || !maps.Equal(s, again) {
			t.Errorf("%v came back as %v, %v", s, again, err)
		}
	})
}

func FuzzReplacingMarkedTextKeepsTheRestOfThePage(f *testing.F) {
	const begin, end = "<!-- bench:a -->", "<!-- /bench:a -->"
	for _, seed := range []string{"x" + begin + "old" + end + "y", end + begin, begin + begin + end + end, end} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, page string) {
		got, err := replaceMarked(page, "a", "new")
		from := strings.Index(page, begin)
		if marked := from >= 0 && strings.Contains(page[from:], end); marked != (err == nil) {
			t.Fatalf("%q gave %v", page, err)
		}
		if err != nil {
			return
		}
		to := from + strings.Index(page[from:], end)
		if want := page[:from] + begin + "\nnew" + page[to:]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func FuzzOnlyChoosesWhatItNamesOrRefuses(f *testing.F) {
	for _, seed := range []string{"", "evloop", "LIBUV, evloop", "libuv+batch", ",", "libuv+", "node"} {
		f.Add(seed)
	}
	all := []string{"evloop", "libuv", "libuv+batch"}
	f.Fuzz(func(t *testing.T, only string) {
		names := strings.Fields(strings.ReplaceAll(strings.ToLower(only), ",", " "))
		chosen, err := choose([]row{{contenders: all}}, "", only)
		if unknown := slices.ContainsFunc(names, func(n string) bool { return !slices.Contains(all, n) }); unknown != (err != nil) {
			t.Fatalf("%q gave %v", only, err)
		}
		if err != nil {
			return
		}
		for _, c := range all {
			want := len(names) == 0 || slices.Contains(names, c) || slices.Contains(names, strings.TrimSuffix(c, "+batch"))
			if slices.Contains(chosen[0].contenders, c) != want {
				t.Errorf("%q chose %q", only, chosen[0].contenders)
			}
		}
	})
}
