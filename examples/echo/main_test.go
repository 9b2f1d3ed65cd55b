package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/evloop/evloop/examples/internal/exampletest"
)

func TestMain(m *testing.M) {
	exampletest.Main(main)
	goleak.VerifyTestMain(m)
}

func TestEchoesEverythingBeforeClosing(t *testing.T) {
	addr := exampletest.Start(t)
	exampletest.Dial(t, addr) // a silent client holds up neither the others nor the exit
	for _, size := range []int{0, 5, 8 << 20} {
		exampletest.WantEcho(t, exampletest.Dial(t, addr), size)
	}
}

func TestSaysWhyItCannotListen(t *testing.T) {
	out, err := exampletest.Command(t, "-addr", exampletest.Start(t)).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "bind: ") {
		t.Errorf("got %q and %v, want a failure that names the cause", out, err)
	}
}
