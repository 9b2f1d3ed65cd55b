package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// writeDocs rewrites the marked part of performance.md in dir, the chart and the page of
// all figures, from saved results.
func writeDocs(dir, figuresPath, resultsPath string) error {
	all, err := loadResults(resultsPath)
	if err != nil {
		return err
	}
	rows := allRows()
	verdicts := judge(rows, all)
	if len(verdicts) == 0 {
		return fmt.Errorf("%s has no results to report", resultsPath)
	}
	path := filepath.Join(dir, "performance.md")
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page, err := replaceMarked(string(old), "targets", summary(rows, all, verdicts))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := drawChart(filepath.Join(dir, "performance.svg"), verdicts); err != nil {
		return err
	}
	const heading = "# All figures\n\nMedians from `results.json`, written by `go run . -json results.json -docs`.\n\n"
	return errors.Join(os.WriteFile(path, []byte(page), 0o644), os.WriteFile(figuresPath, []byte(heading+figures(rows, all)), 0o644))
}

// replaceMarked puts text between <!-- bench:NAME --> and <!-- /bench:NAME -->.
func replaceMarked(page, name, text string) (string, error) {
	begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("no %s followed by %s", begin, end)
	}
	return before + begin + "\n" + text + end + after, nil
}

func summary(rows []row, all results, verdicts []verdict) string {
	latest := map[string]string{} // date by machine
	var missing []string
	for _, r := range rows {
		if got, ok := all[r.name]; ok {
			latest[got.Machine] = max(latest[got.Machine], got.Date)
		} else {
			missing = append(missing, r.title)
		}
	}
	var b strings.Builder
	for _, machine := range slices.Sorted(maps.Keys(latest)) {
		fmt.Fprintf(&b, "Measured on %s (%s).\n", machine, latest[machine])
	}
	fmt.Fprintf(&b, "%s\n\n%s", tally(verdicts), verdictTable(verdicts).markdown())
	if len(missing) > 0 {
		fmt.Fprintf(&b, "\nNot measured: %s.\n", strings.Join(missing, "; "))
	}
	return b.String()
}

func figures(rows []row, all results) string {
	var parts []string
	for _, r := range rows {
		if got, ok := all[r.name]; ok && r.sheet == nil {
			parts = append(parts, fmt.Sprintf("**%s** (`%s`)\n\n%s", r.title, r.name, figureTable(r, got).markdown()))
		}
	}
	for _, s := range sheetsOf(rows, all) {
		parts = append(parts, fmt.Sprintf("**%s**\n\n%s", s.title, s.table(rows, all).markdown()))
	}
	return strings.Join(parts, "\n")
}
