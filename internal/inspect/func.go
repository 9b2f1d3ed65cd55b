// Package inspect looks at the running program: what a function is called, where a
// goroutine is, and whether it has been there for too long.
package inspect

import (
	"runtime"
	"strings"
)

// Func is a function's name and where it begins, as far as they are known.
type Func struct {
	Name string
	File string
	Line int
}

// FuncAt describes the code at pc.
func FuncAt(pc uintptr) Func {
	fn := runtime.FuncForPC(pc)
	if fn == nil {
		return Func{}
	}
	if method, ok := strings.CutSuffix(fn.Name(), "-fm"); ok {
		return methodBehind(fn.Entry(), method)
	}
	file, line := fn.FileLine(pc)
	return Func{fn.Name(), file, line}
}

// methodBehind finds the source of a method value such as s.handle, which points at
// a generated wrapper that has no source line. The method is either inlined into the
// wrapper or, like all that a package refers to, linked somewhere before it.
func methodBehind(wrapper uintptr, name string) Func {
	found := func(fn *runtime.Func, pc uintptr) Func {
		file, line := fn.FileLine(pc)
		return Func{name, file, line}
	}
	for pc := wrapper; ; pc++ {
		fn := runtime.FuncForPC(pc)
		if fn == nil || fn.Entry() != wrapper {
			break
		}
		if fn.Name() == name {
			return found(fn, pc)
		}
	}
	for fn := runtime.FuncForPC(wrapper - 1); fn != nil; fn = runtime.FuncForPC(fn.Entry() - 1) {
		if outer := runtime.FuncForPC(fn.Entry()); outer.Name() == name {
			return found(outer, outer.Entry())
		}
	}
	return Func{Name: name} // an interface's method, for one
}

// FuncCache remembers FuncAt. The size of the program bounds it.
type FuncCache map[uintptr]Func

// At is FuncAt.
func (c FuncCache) At(pc uintptr) Func {
	fn, ok := c[pc]
	if !ok {
		fn = FuncAt(pc)
		c[pc] = fn
	}
	return fn
}
