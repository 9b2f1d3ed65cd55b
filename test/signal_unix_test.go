//go:build unix

package test_test

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/evloop/evloop"
)

// raiseAndAwait sends this process sig, and returns once every listener's channel has it.
func raiseAndAwait(t *testing.T, sig syscall.Signal) {
	t.Helper()
	ch := make(chan os.Signal, 1)
	signal.Notify(ch, sig)
	defer signal.Stop(ch) // it waits for the delivery in progress
	must(t, syscall.Kill(os.Getpid(), sig))
	await(t, ch)
}

func TestSignalReachesEveryHandleOnEveryLoop(t *testing.T) {
	loops := []*evloop.Loop{newLoop(t, nil), newLoop(t, nil)}
	var tr trace
	for _, l := range append(loops, loops...) {
		var s *evloop.Signal
		s, err := l.Notify(func(sig os.Signal) {
			tr.add(sig.String())
			must(t, s.Close())
		}, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGUSR1)
		must(t, err)
	}
	must(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	run(t, loops[0])
	run(t, loops[1])
	name := syscall.SIGUSR1.String()
	tr.want(t, name, name, name, name)
}

func TestSignalHandleLeavesTheHostsChannelAlone(t *testing.T) {
	l := newLoop(t, nil)
	host := make(chan os.Signal, 1)
	signal.Notify(host, syscall.SIGUSR1)
	defer signal.Stop(host)
	s, err := l.Notify(func(os.Signal) { l.Stop() }, syscall.SIGUSR1)
	must(t, err)
	must(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	await(t, host)
	run(t, l)
	must(t, s.Close())
	must(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	await(t, host)
}

func TestFloodOfOneSignalDoesNotCrowdOutAnother(t *testing.T) {
	l := newLoop(t, nil)
	got := map[os.Signal]int{}
	_, err := l.Notify(func(sig os.Signal) {
		if got[sig]++; got[syscall.SIGUSR1] >= 2 && got[syscall.SIGUSR2] == 1 {
			l.Stop()
		}
	}, syscall.SIGUSR1, syscall.SIGUSR2)
	must(t, err)
	for range 100 {
		raiseAndAwait(t, syscall.SIGUSR1)
	}
	raiseAndAwait(t, syscall.SIGUSR2)
	run(t, l)
}

func TestClosingASignalHandleDiscardsWaitingDeliveries(t *testing.T) {
	l := newLoop(t, nil)
	var tr trace
	s, err := l.Notify(func(os.Signal) { tr.add("signal") }, syscall.SIGUSR1)
	must(t, err)
	s.OnClose(func(error) { tr.add("close") })
	raiseAndAwait(t, syscall.SIGUSR1)
	raiseAndAwait(t, syscall.SIGUSR1)
	must(t, s.Close())
	run(t, l)
	tr.want(t, "close")
}

func TestSignalHandleKeepsTheLoopAliveUnlessUnreferenced(t *testing.T) {
	l := newLoop(t, nil)
	s, err := l.Notify(func(os.Signal) {}, syscall.SIGUSR1)
	must(t, err)
	if !l.Alive() || !s.Active() {
		t.Error("not alive at first")
	}
	if s.Unref(); l.Alive() {
		t.Error("alive when unreferenced")
	}
	var cause error
	s.OnClose(func(err error) { cause = err })
	must(t, l.Close())
	wantErr(t, cause, evloop.ErrClosed)
	_, err = l.Notify(func(os.Signal) {}, syscall.SIGUSR1)
	wantErr(t, err, evloop.ErrClosed)
}

func TestNotifyRefusesSignalsThatCannotBeCaught(t *testing.T) {
	l := newLoop(t, nil)
	for _, signals := range [][]os.Signal{
		{}, {nil}, {os.Kill}, {syscall.SIGSTOP}, {syscall.SIGPROF}, {syscall.SIGUSR1, os.Kill},
		{syscall.Signal(0)}, {syscall.Signal(-1)}, {syscall.Signal(32)}, {syscall.Signal(65)},
	} {
		_, err := l.Notify(func(os.Signal) {}, signals...)
		wantErr(t, err, syscall.EINVAL)
	}
	if l.Alive() {
		t.Error("a refusal left a handle")
	}
}
