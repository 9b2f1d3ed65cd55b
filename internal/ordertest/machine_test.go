package ordertest

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// patience is how long a program may take, on evloop or on a peer, before it counts as hung.
const patience = 30 * time.Second

// A machine is what the interpreters share: a loop on virtual time, the steps still to perform and the trace so far.
type machine struct {
	t       *testing.T
	loop    *evloop.Loop
	epoch   time.Time
	program program
	trace   strings.Builder
	closed  bool
	stuck   atomic.Bool
}

// traceOf runs p on a new loop. The interpreter must end by closing the machine.
func traceOf(t *testing.T, p program, interpret func(*machine)) string {
	m := &machine{t: t, program: p}
	var err error
	m.loop, err = evloop.New(&evloop.Options{VirtualTime: true})
	m.must(err)
	m.epoch = m.loop.Now()

	watchdog := time.AfterFunc(patience, func() {
		m.stuck.Store(true)
		m.loop.Stop()
	})
	defer watchdog.Stop()
	interpret(m)
	if m.stuck.Load() {
		return m.trace.String() + "hung\n"
	}
	return m.trace.String()
}

func (m *machine) run(mode int) {
	switch mode {
	case runDefault:
		m.must(m.loop.Run(context.Background()))
	case runOnce:
		m.must(m.loop.RunOnce())
	case runNoWait:
		m.must(m.loop.RunNoWait())
	}
}

// close ends the program and the trace first, because the peers have nothing like the callbacks of Loop.Close.
func (m *machine) close() {
	m.program, m.closed = nil, true
	m.must(m.loop.Close())
}

func (m *machine) logf(format string, args ...any) {
	if !m.closed {
		fmt.Fprintf(&m.trace, format+"\n", args...)
	}
}

func (m *machine) elapsed() time.Duration { return m.loop.Now().Sub(m.epoch) }

// clock prints milliseconds with their fraction, if any, so that a clock off by a nanosecond spoils the trace.
func (m *machine) clock() string {
	return fmt.Sprint("@", float64(m.elapsed())/float64(time.Millisecond))
}

func (m *machine) must(err error) {
	if err != nil {
		m.t.Helper()
		m.t.Fatalf("%v, after:\n%s", err, &m.trace)
	}
}
