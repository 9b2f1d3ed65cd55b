package main

import (
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestFifthJobWaitsForASlot(t *testing.T) {
	defer goleak.VerifyNone(t)
	// No job ends until every slot is taken.
	var begun atomic.Int32
	var full sync.WaitGroup
	full.Add(slots)
	var out strings.Builder
	err := run(&out, func() {
		if begun.Add(1) <= slots {
			full.Done()
		}
		full.Wait()
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`ms( +running){4} +waiting\n`, `ms( +done){5}\n$`} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("no row matches %q in\n%s", want, &out)
		}
	}
}
