package test_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
)

// stallCatcher has a callback that stays stuck until the watchdog has seen it so.
type stallCatcher struct {
	t      *testing.T
	stalls chan evloop.Stall
	caught []evloop.Stall
}

const stallThreshold = 20 * time.Millisecond

func newStallCatcher(t *testing.T) (*stallCatcher, *evloop.Loop) {
	c := &stallCatcher{t: t, stalls: make(chan evloop.Stall, 100)}
	watchdog := &evloop.Watchdog{Threshold: stallThreshold, OnStall: func(s evloop.Stall) {
		// On a loaded machine the library's own callbacks can overrun too.
		if !strings.Contains(s.Func.Name, "evloop.(*Task).wake") {
			c.stalls <- s
		}
	}}
	return c, newLoop(t, &evloop.Options{Watchdog: watchdog})
}

func (c *stallCatcher) stuck() { c.caught = append(c.caught, await(c.t, c.stalls)) }

func TestWatchdogReportsEveryKindOfCallbackWhileItIsStuck(t *testing.T) {
	for _, kind := range callbackKinds {
		t.Run(kind.name, func(t *testing.T) {
			c, l := newStallCatcher(t)
			kind.start(t, l, c.stuck)
			run(t, l)
			s := c.caught[0]
			if s.Phase != kind.phase || s.Elapsed < stallThreshold || !strings.HasSuffix(s.Func.File, "_test.go") {
				t.Errorf("%+v", s)
			}
			if !strings.Contains(s.Stack, "(*Loop).Run(") || strings.Contains(s.Stack, "\n\n") {
				t.Errorf("this is not just the loop's stack:\n%s", s.Stack)
			}
		})
	}
}

func TestWatchdogReportsEachStallOnceOnWhicheverGoroutine(t *testing.T) {
	c, l := newStallCatcher(t)
	l.Immediate(func() {
		c.stuck()
		time.Sleep(3 * stallThreshold)
	})
	run(t, l)
	l.Immediate(c.stuck)
	ended := make(chan error)
	go func() { ended <- l.RunOnce() }()
	must(t, await(t, ended))
	must(t, l.Post(c.stuck))
	must(t, l.Close())

	if len(c.stalls) > 0 {
		t.Errorf("one report too many: %+v", <-c.stalls)
	}
	for i, via := range []string{"Run", "RunOnce", "Close"} {
		if s := c.caught[i]; !strings.Contains(s.Stack, "(*Loop)."+via+"(") {
			t.Errorf("the stall in %s: %+v", via, s)
		}
	}
	if name := c.caught[1].Func.Name; !strings.HasSuffix(name, ".(*stallCatcher).stuck") {
		t.Errorf("the culprit is given as %s", name)
	}
}

func (c *stallCatcher) stuckTask(t *evloop.Task) error {
	c.stuck()
	err := t.Sleep(0)
	c.stuck()
	return err
}

func TestWatchdogNamesAndShowsAStuckTask(t *testing.T) {
	c, l := newStallCatcher(t)
	l.Async(t.Context(), c.stuckTask, func(err error) {
		must(t, err)
		c.stuck()
	})
	run(t, l)
	for _, s := range c.caught[:2] {
		if !strings.HasSuffix(s.Func.Name, ".stuckTask") || !strings.Contains(s.Stack, ".stuckTask(") {
			t.Errorf("%+v", s)
		}
	}
	if s := c.caught[2]; !strings.Contains(s.Stack, "(*Loop).Run(") {
		t.Errorf("back on the loop's goroutine: %+v", s)
	}
}

func TestWatchdogIgnoresSleepAndShortCallbacks(t *testing.T) {
	const threshold = 20 * time.Millisecond
	var reports int
	l := newLoop(t, &evloop.Options{
		MeasureLag: true,
		Watchdog:   &evloop.Watchdog{Threshold: threshold, OnStall: func(evloop.Stall) { reports++ }},
	})
	busy := l.NewIdle(func() {})
	l.AfterFunc(2*threshold, busy.Stop)
	l.AfterFunc(4*threshold, func() {})
	run(t, l)
	must(t, l.Close())
	// A loaded machine can make any callback slow, but then it shows as lag.
	if lag := l.Stats().Lag; reports > 0 && lag.Max < threshold {
		t.Errorf("%d reports with a lag of %+v", reports, lag)
	}
}

type stallLog chan string

func (c stallLog) Write(p []byte) (int, error) {
	c <- string(p)
	return len(p), nil
}

func TestWatchdogLogsByDefault(t *testing.T) {
	log := make(stallLog, 1)
	l := newLoop(t, &evloop.Options{Watchdog: &evloop.Watchdog{}, Logger: slog.New(slog.NewTextHandler(log, nil))})
	var line string
	l.Immediate(func() { line = await(t, log) })
	run(t, l)
	for _, want := range []string{"level=WARN", "phase=check", "TestWatchdogLogsByDefault.func1 (", `stack="goroutine `} {
		if !strings.Contains(line, want) {
			t.Errorf("no %q in %s", want, line)
		}
	}
}

func TestCloseWaitsForAStallReport(t *testing.T) {
	reporting, reported := make(chan struct{}), false
	l := newLoop(t, &evloop.Options{Watchdog: &evloop.Watchdog{Threshold: stallThreshold, OnStall: func(evloop.Stall) {
		close(reporting)
		time.Sleep(20 * time.Millisecond)
		reported = true
	}}})
	l.Immediate(func() { await(t, reporting) })
	run(t, l)
	must(t, l.Close())
	if !reported {
		t.Error("Close returned first")
	}
}

func TestWatchdogRejectsANegativeThreshold(t *testing.T) {
	_, err := evloop.New(&evloop.Options{Watchdog: &evloop.Watchdog{Threshold: -1}})
	if err == nil || !strings.Contains(err.Error(), "Watchdog.Threshold") {
		t.Errorf("got %v", err)
	}
}
