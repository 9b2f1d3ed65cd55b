// Package work is what the Go contenders share: choosing a workload, reading its parameters, timing it
// and reporting to the harness. A contender is a short-lived program, so any failure ends it.
package work

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
)

var workloads = map[string]func(){}

// Register names a workload. Each topic's file does so in its init.
func Register(name string, run func()) { workloads[name] = run }

// Main runs the workload that the first argument names. The others are key=value parameters.
func Main() {
	log.SetFlags(log.Lshortfile)
	if len(os.Args) < 2 || workloads[Name()] == nil {
		log.Fatalf("no such workload: %q", os.Args[1:])
	}
	if path := String("profile"); path != "" {
		Check(pprof.StartCPUProfile(Must(os.Create(path))))
		defer pprof.StopCPUProfile()
	}
	runtime.GOMAXPROCS(Int("procs")) // 0 changes nothing
	workloads[Name()]()
}

// Name returns the name of the running workload.
func Name() string { return os.Args[1] }

// String returns the last value given for a parameter, or "".
func String(key string) string {
	for _, arg := range slices.Backward(os.Args) {
		if value, ok := strings.CutPrefix(arg, key+"="); ok {
			return value
		}
	}
	return ""
}

// Int returns a numeric parameter, or 0 if it was not given.
func Int(key string) int {
	if String(key) == "" {
		return 0
	}
	return Must(strconv.Atoi(String(key)))
}

// On reports whether a switch was given.
func On(key string) bool { return Int(key) != 0 }

// Check ends the program if err is not nil.
func Check(err error) {
	if err != nil {
		fail(err.Error())
	}
}

// Must returns v, or ends the program if err is not nil.
func Must[T any](v T, err error) T {
	if err != nil {
		fail(err.Error())
	}
	return v
}

// Expect ends the program if a workload did not do what it was timed for.
func Expect(what string, got, want int) {
	if got != want {
		fail(fmt.Sprintf("%s: got %d, want %d", what, got, want))
	}
}

func fail(message string) {
	_ = log.Output(3, message)
	os.Exit(1)
}
