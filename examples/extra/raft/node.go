package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"strings"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/evloop/evloop"
)

type config struct {
	id         uint64
	peers      []string
	dir        string
	sync       bool
	staleReads bool
	random     *rand.Rand // all the randomness that a node has
}

// A node is one replica. Every put and get is an entry in the log, and is answered by the
// node that proposed it, when it applies that entry.
type node struct {
	config
	loop     *evloop.Loop
	raft     *raft.RawNode
	log      *diskLog
	changed  *evloop.Chan[struct{}] // raft may have work
	election *evloop.Timer
	failure  error

	listener *evloop.Listener
	links    []link // by ID, less one

	values      map[string]string
	appliedTerm uint64
	waiting     map[string]func(answer string) // by the ID of a proposal
}

const (
	heartbeat       = 50 * time.Millisecond
	electionTimeout = 300 * time.Millisecond // to twice that
	proposalTimeout = time.Second
)

func startNode(l *evloop.Loop, c config) (n *node, err error) {
	if c.id < 1 || c.id > uint64(len(c.peers)) {
		return nil, fmt.Errorf("-id must be from 1 to %d", len(c.peers))
	}
	n = &node{
		config: c, loop: l, changed: evloop.NewChan[struct{}](l, 1), links: make([]link, len(c.peers)),
		values: make(map[string]string), waiting: make(map[string]func(string)),
	}
	n.log, err = readLog(c)
	if err != nil {
		return nil, err
	}
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID: c.id, Storage: n.log.memory, MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 256, PreVote: true,
		// The library draws its election timeouts from crypto/rand, which no seed replays.
		// So they never pass, and the node has a timer of its own.
		ElectionTick: 1 << 29, HeartbeatTick: 1,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	if err != nil {
		return nil, err
	}
	n.listener, err = l.Listen("tcp", c.peers[c.id-1], n.accept)
	if err != nil {
		return nil, err
	}
	n.election = l.AfterFunc(electionTimeout, n.campaign)
	n.putOffElection()
	l.Every(heartbeat, func() {
		n.raft.Tick()
		n.wake()
	})
	worker := l.Async(context.Background(), n.work, func(err error) {
		if err != nil && n.listener.Active() { // a node that cannot keep its log must not go on
			n.failure = err
			l.Stop()
		}
	})
	l.OnShutdown(worker.Cancel)
	return n, nil
}

func (n *node) wake() { n.changed.TrySend(struct{}{}) }

func (n *node) putOffElection() {
	n.election.Reset(electionTimeout + time.Duration(n.random.Int64N(int64(electionTimeout))))
}

func (n *node) campaign() {
	_ = n.raft.Campaign() // a leader ignores it
	n.putOffElection()
	n.wake()
}

// receive takes another node's message.
func (n *node) receive(m *pb.Message) {
	_ = n.raft.Step(m) // what it refuses is as good as lost, which raft allows for
	status := n.raft.BasicStatus()
	fromLeader := m.GetFrom() == status.Lead && m.GetTerm() == status.GetTerm()
	if fromLeader || m.GetType() == pb.MsgVote && m.GetFrom() == status.GetVote() {
		n.putOffElection()
	}
	n.wake()
}

// execute calls answer once, from a later callback.
func (n *node) execute(command string, answer func(string)) {
	answerSoon := func(text string) { n.loop.NextTick(func() { answer(text) }) }
	verb, rest, _ := strings.Cut(command, " ")
	key, _, hasValue := strings.Cut(rest, " ")
	known := verb == "get" && !hasValue || verb == "put" && hasValue
	if key == "" || !known {
		answerSoon("refused the commands are: get KEY, put KEY VALUE")
		return
	}
	if status := n.raft.BasicStatus(); n.staleReads && verb == "get" && status.Lead == n.id && n.appliedTerm == status.GetTerm() {
		answerSoon(n.apply(command)) // wrong, if the others have chosen a new leader meanwhile
		return
	}
	id := fmt.Sprintf("%016x", n.random.Uint64())
	if err := n.raft.Propose([]byte(id + " " + command)); err != nil {
		answerSoon("refused there is no leader")
		return
	}
	timeout := n.loop.AfterFunc(proposalTimeout, func() { n.waiting[id]("unknown") })
	n.waiting[id] = func(text string) {
		delete(n.waiting, id)
		timeout.Stop()
		answerSoon(text)
	}
	n.wake()
}

// work does what raft asks for, in the order that it must: store, send, apply.
func (n *node) work(t *evloop.Task) error {
	if err := n.log.open(t); err != nil {
		return err
	}
	for {
		for !n.raft.HasReady() {
			if _, err := n.changed.Recv(t); err != nil {
				return err
			}
		}
		ready := n.raft.Ready()
		if err := n.log.save(t, ready); err != nil {
			return err
		}
		for _, m := range ready.Messages {
			n.send(m)
		}
		for _, entry := range ready.CommittedEntries {
			n.appliedTerm = entry.GetTerm()
			id, command, _ := strings.Cut(string(entry.GetData()), " ")
			result := n.apply(command)
			if answer := n.waiting[id]; answer != nil {
				answer(result)
			}
		}
		n.raft.Advance(ready)
	}
}

// apply takes a new leader's empty entry for a get.
func (n *node) apply(command string) (answer string) {
	verb, rest, _ := strings.Cut(command, " ")
	key, value, _ := strings.Cut(rest, " ")
	if verb == "put" {
		n.values[key] = value
		return "ok"
	}
	return "value " + n.values[key]
}
