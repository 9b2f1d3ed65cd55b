package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The event is read as a browser reads it: any of three endings ends a line, and an empty line the event.
func FuzzMessageArrivesAsOneEventWithItsLines(f *testing.F) {
	for _, seed := range []string{"", " a", "a\r\n\rb\n", "\n\nevent: forged\nid: 9\n\n", "\xff\x00\r"} {
		f.Add(seed)
	}
	lineEnd := regexp.MustCompile("\r\n|\r|\n")
	f.Fuzz(func(t *testing.T, text string) {
		event := string(formatEvent(7, text))
		fields, ended := strings.CutSuffix(event, "\n\n")
		lines := lineEnd.Split(fields, -1)
		if !ended || lines[0] != "id: 7" {
			t.Fatalf("%q became %q", text, event)
		}
		var data []string
		for _, line := range lines[1:] {
			name, value, _ := strings.Cut(line, ":")
			if name != "data" {
				t.Fatalf("%q made the line %q", text, line)
			}
			data = append(data, strings.TrimPrefix(value, " "))
		}
		if !slices.Equal(data, lineEnd.Split(text, -1)) {
			t.Errorf("%q arrived as %q", text, data)
		}
	})
}
