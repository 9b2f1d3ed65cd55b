package test_test

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/testos"
)

type aliveOwner struct{ calls int }

func (o *aliveOwner) inlined() { o.calls++ }

//go:noinline
func (o *aliveOwner) notInlined() { o.calls++ }

func aliveCallback()                         {}
func aliveDone(int, error)                   {}
func aliveClosed(error)                      {}
func aliveWork(context.Context) (int, error) { return 0, nil }

func TestWhyAliveNamesEachReasonAndItsLine(t *testing.T) {
	l := newLoop(t, nil)
	var owner aliveOwner
	l.AfterFunc(time.Hour, owner.inlined)
	l.NewCheck(owner.notInlined)
	l.Immediate(aliveCallback)
	must(t, l.Post(aliveCallback))
	evloop.Submit(t.Context(), l, aliveWork, aliveDone)
	defer l.Hold()()
	closed := l.NewIdle(aliveCallback)
	closed.OnClose(aliveClosed)
	must(t, closed.Close())

	var got []string
	for _, r := range l.WhyAlive() {
		name := path.Ext(r.Func.Name)[1:]
		got = append(got, r.Kind+" "+name)
		source, err := os.ReadFile(path.Base(r.Func.File))
		must(t, err)
		line := strings.Split(string(source), "\n")[r.Func.Line-1]
		if r.Kind == "hold" {
			name = "Hold"
		}
		if !strings.Contains(line, name+"(") {
			t.Errorf("%v points at %q", r, line)
		}
	}
	slices.Sort(got)
	want := []string{
		"Submit aliveDone", "close aliveClosed", "hold " + t.Name(), "hook notInlined",
		"immediate aliveCallback", "post aliveCallback", "timer inlined",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestWhyAliveLeavesOutWhatDoesNotCount(t *testing.T) {
	l := newLoop(t, nil)
	l.AfterFunc(time.Hour, aliveCallback).Unref()
	l.AfterFunc(time.Hour, aliveCallback).Stop()
	l.Immediate(aliveCallback).Unref()
	l.Immediate(aliveCallback).Stop()
	l.Hold()()
	if !testos.Portable {
		_, err := l.Watch(readableFD(t), 0, func(evloop.Events) {})
		must(t, err)
	}
	if reasons := l.WhyAlive(); len(reasons) > 0 || l.Alive() {
		t.Errorf("Alive is %v because of %v", l.Alive(), reasons)
	}
}
