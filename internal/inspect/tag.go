package inspect

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
)

const tagFunc = "/internal/inspect.Tagged"

// Tagged calls fn with tag on its stack, where [TaggedStacks] finds it. Asking for the
// goroutine's number instead would take microseconds.
//
//go:noinline
func Tagged(tag uintptr, fn func()) {
	fn()
	runtime.KeepAlive(tag) // a trace shows only arguments that are still in use
}

// TaggedStacks returns the stacks of the goroutines that are inside Tagged with tag, as
// far as they fit a dump of 64 MiB. It stops the world.
func TaggedStacks(tag uintptr) (stacks []string) {
	call := fmt.Sprintf("%s(%#x", tagFunc, tag)
	for stack := range strings.SplitSeq(allStacks(), "\n\n") {
		if strings.Contains(stack, call+",") || strings.Contains(stack, call+"?") {
			stacks = append(stacks, strings.TrimSpace(stack))
		}
	}
	return stacks
}

// InUntaggedCoroutine reports whether the caller's goroutine was made by iter.Pull or
// iter.Pull2, and is not inside Tagged. It takes microseconds.
func InUntaggedCoroutine() (pulled bool) {
	pcs := make([]uintptr, 64)
	n := runtime.Callers(0, pcs)
	for n == len(pcs) {
		pcs = make([]uintptr, 2*n)
		n = runtime.Callers(0, pcs)
	}
	frames := runtime.CallersFrames(pcs[:n])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasSuffix(frame.Function, tagFunc) {
			return false
		}
		pulled = pulled || strings.HasPrefix(frame.Function, "iter.Pull")
	}
	return pulled
}

// MostAlike returns up to n of the stacks, no two of them in the same functions. Those
// that share the most functions with like come first: goroutines that contend for a lock
// tend to have come to it the same way.
func MostAlike(stacks []string, like string, n int) []string {
	type candidate struct {
		stack  string
		shared int
	}
	var candidates []candidate
	wanted, seen := functions(like), make(map[string]bool)
	for _, stack := range stacks {
		names := functions(stack)
		key := strings.Join(names, " ")
		if !seen[key] {
			seen[key] = true
			shared := slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(wanted, name) })
			candidates = append(candidates, candidate{stack, len(shared)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.shared, a.shared) })
	var best []string
	for _, c := range candidates[:min(n, len(candidates))] {
		best = append(best, c.stack)
	}
	return best
}

// functions returns the names of the calls in a stack, without their arguments.
func functions(stack string) (names []string) {
	for line := range strings.SplitSeq(stack, "\n") {
		if open := strings.LastIndexByte(line, '('); open > 0 && strings.HasSuffix(line, ")") {
			names = append(names, line[:open])
		}
	}
	return names
}
