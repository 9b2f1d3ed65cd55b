package evloop

import (
	"fmt"
	"runtime"
	"strings"
)

// Func identifies a callback. It is zero if there is none.
type Func struct {
	// Name includes the package's path, as in "main.(*server).handle" or, for a
	// function literal, "main.main.func1".
	Name string `json:"name"`
	// File and Line are where the function begins. They are zero if that is unknown.
	File string `json:"file"`
	Line int    `json:"line"`
}

// String returns the name and the place, as in "main.poll (/src/main.go:12)".
func (f Func) String() string {
	if f.File == "" {
		return f.Name
	}
	return fmt.Sprintf("%s (%s:%d)", f.Name, f.File, f.Line)
}

// funcAt describes the code at pc.
func funcAt(pc uintptr) Func {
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

// funcCache remembers funcAt. The size of the program bounds it.
type funcCache map[uintptr]Func

func (c funcCache) at(pc uintptr) Func {
	fn, ok := c[pc]
	if !ok {
		fn = funcAt(pc)
		c[pc] = fn
	}
	return fn
}
