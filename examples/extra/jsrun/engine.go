package main

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/dop251/goja"

	"github.com/evloop/evloop"
)

//go:embed node.js
var nodeJS string

// maxCallDepth turns endless recursion into an error, before it fills the memory.
const maxCallDepth = 10_000

// engine joins a goja runtime to a loop. A runtime is not safe for concurrent use, and
// needs no lock here, since only the loop's callbacks enter it.
type engine struct {
	loop           *evloop.Loop
	vm             *goja.Runtime
	stdout, stderr io.Writer

	enter     goja.Callable // see node.js
	unhandled map[*goja.Promise]bool
	ended     bool
	status    int
	err       error
}

// run runs a script until it has nothing left to wait for, and returns its exit status.
func run(path string, args []string, stdout, stderr io.Writer) (status int, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return 0, err
	}
	loop, err := evloop.New(nil)
	if err != nil {
		return 0, err
	}
	defer loop.Close()
	e := &engine{loop: loop, vm: goja.New(), stdout: stdout, stderr: stderr, unhandled: make(map[*goja.Promise]bool)}
	e.vm.SetMaxCallStackSize(maxCallDepth)
	e.vm.SetPromiseRejectionTracker(e.trackRejection)
	if err := e.installGlobals(append([]string{os.Args[0], path}, args...)); err != nil {
		return 0, err
	}
	script, err := e.load(path)
	if err != nil {
		return 0, err
	}
	e.call(script, e.vm.ToValue(path), e.vm.ToValue(filepath.Dir(path)))
	if !e.ended {
		err = loop.Run(context.Background())
	}
	return e.status, errors.Join(e.err, err)
}

func (e *engine) installGlobals(argv []string) error {
	value, err := e.vm.RunScript("node.js", nodeJS)
	if err != nil {
		return err
	}
	var install func(host, []string) (goja.Value, error)
	if err := e.vm.ExportTo(value, &install); err != nil {
		return err
	}
	if value, err = install(host{e}, argv); err != nil {
		return err
	}
	return e.vm.ExportTo(value, &e.enter)
}

// load returns a file as a function, which is what Node makes of a CommonJS module.
func (e *engine) load(path string) (goja.Value, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	source := string(text)
	if strings.HasPrefix(source, "#!") {
		source = "//" + source
	}
	return e.vm.RunScript(path, "(function (__filename, __dirname) {"+source+"\n})")
}

// call is the only way from the loop into JavaScript. It runs fn, then the ticks, and
// then, as control leaves the runtime, goja runs the promise jobs.
func (e *engine) call(fn goja.Value, args ...goja.Value) {
	if e.ended {
		return
	}
	_, err := e.enter(goja.Undefined(), append([]goja.Value{fn}, args...)...)
	if overflow, ok := errors.AsType[*goja.StackOverflowError](err); ok {
		err = errors.New("maximum call stack size exceeded" + overflow.Error())
	}
	if err != nil {
		e.end(1, err)
	}
}

// end stops the script wherever it is. The first reason counts.
func (e *engine) end(status int, err error) {
	if !e.ended {
		e.ended, e.status, e.err = true, status, err
		e.vm.Interrupt(nil)
		e.loop.Stop()
	}
}

// trackRejection ends the script, as Node does, if a rejected promise still has no
// handler when the ticks and promise jobs have all run.
func (e *engine) trackRejection(p *goja.Promise, op goja.PromiseRejectionOperation) {
	if op == goja.PromiseRejectionHandle {
		delete(e.unhandled, p)
		return
	}
	e.unhandled[p] = true
	e.loop.Microtask(func() {
		if e.unhandled[p] {
			e.call(e.vm.ToValue(func(goja.FunctionCall) goja.Value { panic(p.Result()) })) // goja's throw
		}
	})
}
