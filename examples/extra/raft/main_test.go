package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evsim"
	"github.com/evloop/evloop/examples/internal/exampletest"
)

var staleReads = flag.Bool("with-stale-reads", false, "give TestSimulatedCluster's nodes -stale-reads, to see it fail")

const nodeVariable = "RAFT_NODE"

func TestMain(m *testing.M) {
	if os.Getenv(nodeVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// simulate runs three nodes and their clients through a dozen faults, and then a calm.
func simulate(s *evsim.Sim, dir string, staleReads bool) error {
	names := []string{"n1", "n2", "n3"}
	h := &history{peers: []string{"n1:7100", "n2:7100", "n3:7100"}, random: s.Rand()}
	for i, name := range names {
		s.Host(name, func(l *evloop.Loop) error {
			_, err := startNode(l, config{id: uint64(i + 1), peers: h.peers, dir: filepath.Join(dir, name), staleReads: staleReads, random: s.Rand()})
			return err
		})
	}
	ctx, stopClients := context.WithCancel(context.Background())
	defer stopClients()
	s.Host("clients", func(l *evloop.Loop) error {
		h.startClients(ctx, l)
		return nil
	})

	var err error
	run := func(d time.Duration) { err = errors.Join(err, s.Run(d)) }
	for range 12 {
		run(time.Duration(s.Rand().IntN(1500)) * time.Millisecond)
		victim, outage := names[s.Rand().IntN(len(names))], time.Duration(s.Rand().IntN(2500))*time.Millisecond
		if s.Rand().IntN(3) == 0 {
			s.Crash(victim)
			run(outage)
			s.Restart(victim)
			continue
		}
		for _, other := range names {
			s.Partition(victim, other)
		}
		run(outage)
		for _, other := range names {
			s.Heal(victim, other)
		}
	}
	for _, name := range names { // all at once, so that only the disk remembers
		s.Restart(name)
	}
	before := len(h.known)
	run(4 * time.Second)
	stopClients()
	run(time.Second)
	if len(h.known) < before+20 {
		err = errors.Join(err, fmt.Errorf("only %d requests were answered once the faults were over", len(h.known)-before))
	}
	return errors.Join(err, h.check())
}

func simOptions() *evsim.Options {
	return &evsim.Options{Loss: 0.01, Loop: &evloop.Options{Logger: slog.New(slog.DiscardHandler)}}
}

func TestSimulatedCluster(t *testing.T) {
	evsim.Check(t, 3, simOptions(), func(s *evsim.Sim) error { return simulate(s, t.TempDir(), *staleReads) })
}

func TestStaleReadsAreFoundAndReplayed(t *testing.T) {
	try := func(seed uint64) (trace []byte, err error) {
		var out bytes.Buffer
		opts := simOptions()
		opts.Trace = &out
		s := evsim.New(seed, opts)
		err = errors.Join(simulate(s, t.TempDir(), true), s.Close())
		return out.Bytes(), err
	}
	for seed := range uint64(30) {
		trace, err := try(seed)
		if err == nil {
			continue
		}
		again, errAgain := try(seed)
		if !errors.Is(err, errNotLinearizable) || !errors.Is(errAgain, errNotLinearizable) || !bytes.Equal(trace, again) {
			t.Fatalf("seed %d gave %v, and then %v; same trace: %v", seed, err, errAgain, bytes.Equal(trace, again))
		}
		t.Logf("seed %d shows it, in %d events", seed, bytes.Count(trace, []byte("\n")))
		return
	}
	t.Error("no seed shows a stale read")
}

func TestThreeProcesses(t *testing.T) {
	h := &history{peers: freeAddresses(t, 3), random: rand.New(rand.NewPCG(1, 2))}
	dir, nodes := t.TempDir(), make([]*exec.Cmd, 3)
	start := func(i int) {
		id := fmt.Sprint(i + 1)
		cmd := exampletest.Tool(t, os.Args[0], "-id", id, "-peers", strings.Join(h.peers, ","), "-dir", filepath.Join(dir, id))
		cmd.Env, cmd.Stderr = append(os.Environ(), nodeVariable+"=1"), t.Output()
		stdout, err := cmd.StdoutPipe()
		exampletest.Must(t, err)
		exampletest.Must(t, cmd.Start())
		nodes[i] = cmd
		_, err = bufio.NewReader(stdout).ReadString('\n')
		exampletest.Must(t, err)
	}
	kill := func(i int) { _, _ = nodes[i].Process.Kill(), nodes[i].Wait() }
	for i := range nodes {
		start(i)
		defer kill(i)
	}

	l, err := evloop.New(nil)
	exampletest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), exampletest.Patience)
	defer cancel()
	h.startClients(ctx, l)
	l.Every(10*time.Millisecond, l.Stop)
	awaitAnswers := func() {
		for want := len(h.known) + 30; len(h.known) < want; {
			exampletest.Must(t, l.Run(ctx))
		}
	}
	awaitAnswers()
	for i := range nodes { // one of them is the leader
		kill(i)
		awaitAnswers()
		start(i)
	}
	cancel()
	for range 10 { // the clients note what they were waiting for
		exampletest.Must(t, l.RunNoWait())
	}
	exampletest.Must(t, errors.Join(l.Close(), h.check()))
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		exampletest.Must(t, err)
		defer ln.Close()
		addresses = append(addresses, ln.Addr().String())
	}
	return addresses
}
