package test_test

import (
	"bytes"
	"fmt"
	"path"
	runtimetrace "runtime/trace"
	"testing"

	"github.com/evloop/evloop"
)

func recordingTracer(tr *trace) *evloop.Tracer {
	return &evloop.Tracer{
		OnPhase: func(tick uint64, phase evloop.Phase) func() {
			tr.add(fmt.Sprint(tick, " ", phase))
			return tr.fn("/" + phase.String())
		},
		OnCallback: func(_ evloop.Phase, fn evloop.Func) func() {
			tr.add(path.Ext(fn.Name))
			return tr.fn("/")
		},
	}
}

func tracedNoop()  {}
func tracedPanic() { panic("traced") }

func TestTracerBracketsPhasesAndCallbacks(t *testing.T) {
	var tr trace
	l := newLoop(t, &evloop.Options{Tracer: recordingTracer(&tr)})
	l.AfterFunc(0, tracedNoop)
	l.NewCheck(tracedNoop).Unref()
	l.Immediate(func() { l.Immediate(tracedNoop) })
	run(t, l)
	tr.want(t,
		"0 timers", ".tracedNoop", "/", "/timers",
		"1 poll", "/poll", "1 check", ".tracedNoop", "/", ".func1", "/", "/check",
		"2 poll", "/poll", "2 check", ".tracedNoop", "/", ".tracedNoop", "/", "/check")
}

func tracedTask(*evloop.Task) error { return nil }

func TestTracerNamesATaskAfterItsFunction(t *testing.T) {
	var tr trace
	l := newLoop(t, &evloop.Options{Tracer: recordingTracer(&tr)})
	l.Async(t.Context(), tracedTask, nil)
	run(t, l)
	tr.want(t, ".tracedTask", "/")
}

func TestTracerKnowsThePhaseOfEveryKindOfCallback(t *testing.T) {
	for _, kind := range callbackKinds {
		t.Run(kind.name, func(t *testing.T) {
			var current, got string
			l := newLoop(t, &evloop.Options{Tracer: &evloop.Tracer{
				OnCallback: func(phase evloop.Phase, _ evloop.Func) func() { current = phase.String(); return nil },
			}})
			kind.start(t, l, func() { got = current })
			run(t, l)
			if got != kind.phase.String() {
				t.Errorf("got %q, want %v", got, kind.phase)
			}
		})
	}
}

func TestTracerLetsAPanicLeaveRunAndEndsWhatItBegan(t *testing.T) {
	var tr trace
	l := newLoop(t, &evloop.Options{Tracer: recordingTracer(&tr)})
	must(t, l.Post(tracedPanic))
	defer func() {
		if v := recover(); v != "traced" {
			t.Errorf("recovered %v", v)
		}
		tr.want(t, "1 pending", ".tracedPanic", "/", "/pending")
	}()
	run(t, l)
}

func TestTracerMarksRegions(t *testing.T) {
	l := newLoop(t, &evloop.Options{Tracer: &evloop.Tracer{Regions: true}})
	var recording bytes.Buffer
	if err := runtimetrace.Start(&recording); err != nil {
		t.Skip(err)
	}
	l.Immediate(tracedNoop)
	run(t, l)
	runtimetrace.Stop()
	for _, name := range []string{"evloop poll", "evloop check", "test_test.tracedNoop"} {
		if !bytes.Contains(recording.Bytes(), []byte(name)) {
			t.Errorf("the trace has no %q", name)
		}
	}
}
