package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A sample is the values that one run gave, by metric key.
type sample map[string]float64

func parseSample(fields []string) (sample, error) {
	s := sample{}
	for _, field := range fields {
		key, text, _ := strings.Cut(field, "=")
		value, err := strconv.ParseFloat(text, 64)
		if key == "" || err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, fmt.Errorf("%q is not key=number", field)
		}
		if _, repeated := s[key]; repeated {
			return nil, fmt.Errorf("%q is given twice", key)
		}
		s[key] = value
	}
	return s, nil
}

// A rowResult is every sample of one row, by contender.
type rowResult struct {
	Date    string              `json:"date"`
	Machine string              `json:"machine"`
	Samples map[string][]sample `json:"samples"`
}

// values returns what a contender measured for a key, sorted.
func (r rowResult) values(contender, key string) []float64 {
	var values []float64
	for _, s := range r.Samples[contender] {
		if v, ok := s[key]; ok {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return values
}

func (r rowResult) median(contender, key string) (value float64, measured bool) {
	v := r.values(contender, key)
	if len(v) == 0 {
		return 0, false
	}
	return (v[len(v)/2] + v[(len(v)-1)/2]) / 2, true
}

// bounds returns the least and the greatest value, leaving out one at each end of five or more.
func (r rowResult) bounds(contender, key string) (low, high float64) {
	v := r.values(contender, key)
	if len(v) >= 5 {
		v = v[1 : len(v)-1]
	}
	return v[0], v[len(v)-1]
}

// rounded returns r with no more figures than a measurement has.
func (r rowResult) rounded() rowResult {
	for _, samples := range r.Samples {
		for _, s := range samples {
			for key, value := range s {
				if key != "digest" {
					s[key], _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 5, 64), 64) // it was just formatted
				}
			}
		}
	}
	return r
}

// agree checks that programs which report a digest of their output all computed the same thing.
func (r rowResult) agree() error {
	by := map[float64]string{}
	for contender := range r.Samples {
		for _, digest := range r.values(contender, "digest") {
			by[digest] = contender
		}
	}
	if len(by) > 1 {
		return fmt.Errorf("the contenders computed different results: %v", by)
	}
	return nil
}

// results is what -json saves, by row name.
type results map[string]rowResult

// loadResults treats a file that does not exist yet as empty.
func loadResults(path string) (results, error) {
	all := results{}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return all, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if all == nil {
		return nil, fmt.Errorf("%s: not a file of results", path)
	}
	return all, nil
}

// merge replaces the samples of the contenders in got. The row's other contenders are kept, unless
// they come from another machine and so cannot be compared.
func (all results) merge(name string, got rowResult) {
	samples := map[string][]sample{}
	if old := all[name]; old.Machine == got.Machine {
		maps.Copy(samples, old.Samples)
	}
	maps.Copy(samples, got.Samples)
	got.Samples = samples
	all[name] = got
}

// save writes a line for each row. It replaces the file in one step, so that an interrupted
// run cannot lose earlier results.
func (all results) save(path string) error {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		text, err := json.Marshal(results{name: all[name].rounded()})
		if err != nil {
			return err
		}
		lines = append(lines, string(text[1:len(text)-1]))
	}
	if err := os.WriteFile(path+".new", []byte("{\n"+strings.Join(lines, ",\n")+"\n}\n"), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
