package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/evloop/evloop"
)

// A history is what clients asked and were told. They run on a real loop or a simulated one.
type history struct {
	peers  []string
	random *rand.Rand
	began  time.Time
	asked  int
	known  []porcupine.Operation
	unsure []porcupine.Operation // puts that may take effect at any later time
}

type request struct {
	put        bool
	key, value string
}

var errNotLinearizable = errors.New("the history is not linearizable")

// registers is a store that does one thing at a time.
var registers = porcupine.Model{
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		byKey := make(map[string][]porcupine.Operation)
		for _, op := range all {
			key := op.Input.(request).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		if r := input.(request); r.put {
			return true, r.value
		}
		return output == "value "+state.(string), state
	},
}

// startClients starts three, each of which moves on to another node after any trouble.
func (h *history) startClients(ctx context.Context, l *evloop.Loop) {
	h.began = l.Now()
	for range 3 {
		l.Async(ctx, func(t *evloop.Task) error {
			for {
				h.visit(t, h.peers[h.random.IntN(len(h.peers))])
				if err := t.Sleep(20 * time.Millisecond); err != nil {
					return err
				}
			}
		}, nil)
	}
}

func (h *history) visit(t *evloop.Task, address string) {
	l := t.Loop()
	c, err := evloop.Await(t, func(ctx context.Context, done func(*evloop.Stream, error)) { l.Dial(ctx, "tcp", address, done) })
	if err != nil {
		return
	}
	c.OnClose(func(error) {})
	defer c.Abort()
	answers := bufio.NewScanner(c.Conn())
	for range 5 {
		h.asked++
		r := request{put: h.random.IntN(2) == 0, key: fmt.Sprint("k", h.random.IntN(2)), value: fmt.Sprint(h.asked)}
		command := "get " + r.key
		if r.put {
			command = "put " + r.key + " " + r.value
		}
		op := porcupine.Operation{Input: r, Call: int64(l.Now().Sub(h.began)), Return: math.MaxInt64}
		_, _ = c.Write([]byte(command + "\n")) // a failure shows as no answer
		_ = c.Conn().SetReadDeadline(l.Now().Add(400 * time.Millisecond))
		answered := answers.Scan() && answers.Err() == nil && answers.Text() != "unknown"
		if !answered && r.put {
			h.unsure = append(h.unsure, op)
		}
		if !answered || strings.HasPrefix(answers.Text(), "refused") {
			return
		}
		op.Output, op.Return = answers.Text(), int64(l.Now().Sub(h.began))
		h.known = append(h.known, op)
	}
}

// check needs the clients to have ended. An unsure put that nobody read may as well not
// have happened, and leaving those out keeps the search short.
func (h *history) check() error {
	seen := func(put porcupine.Operation) bool {
		return slices.ContainsFunc(h.known, func(get porcupine.Operation) bool { return get.Output == "value "+put.Input.(request).value })
	}
	all := slices.Clone(h.known)
	for _, put := range h.unsure {
		if seen(put) {
			all = append(all, put)
		}
	}
	if !porcupine.CheckOperations(registers, all) {
		return errNotLinearizable
	}
	return nil
}
