package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/evloop/evloop"
)

// diskLog is raft's storage, with a copy in a file that only grows. Each line is a message
// whose fields hold some entries and, if it has a term, the hard state.
type diskLog struct {
	memory *raft.MemoryStorage
	path   string // empty for no file
	flags  int
	file   *evloop.File
}

// readLog blocks, which does no harm before the node has begun to serve.
func readLog(c config) (*diskLog, error) {
	d := &diskLog{memory: raft.NewMemoryStorage(), flags: os.O_WRONLY | os.O_APPEND | os.O_CREATE}
	if c.sync {
		d.flags |= os.O_SYNC
	}
	members := new(pb.ConfState)
	for i := range c.peers {
		members.Voters = append(members.Voters, uint64(i+1))
	}
	err := d.memory.ApplySnapshot(&pb.Snapshot{Metadata: &pb.SnapshotMetadata{ConfState: members, Index: new(uint64(1)), Term: new(uint64(1))}})
	if err != nil || c.dir == "" {
		return d, err
	}
	d.path = filepath.Join(c.dir, "log")
	data, err := os.ReadFile(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return d, os.MkdirAll(c.dir, 0o700)
	} else if err != nil {
		return nil, err
	}
	data = data[:bytes.LastIndexByte(data, '\n')+1] // a line that was cut short was never acted on
	for line := range bytes.Lines(data) {
		record, err := decode(line)
		if err == nil {
			err = d.remember(record)
		}
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", d.path, err)
		}
	}
	return d, os.Truncate(d.path, int64(len(data)))
}

func (d *diskLog) open(t *evloop.Task) (err error) {
	if d.path != "" {
		d.file, err = evloop.Await(t, func(ctx context.Context, done func(*evloop.File, error)) {
			t.Loop().OpenFile(ctx, d.path, d.flags, 0o600, done)
		})
	}
	return err
}

func (d *diskLog) save(t *evloop.Task, ready raft.Ready) error {
	record := &pb.Message{Entries: ready.Entries}
	if state := ready.HardState; !raft.IsEmptyHardState(state) {
		record.Term, record.Vote, record.Commit = state.Term, state.Vote, state.Commit
	}
	if d.file != nil && (record.Term != nil || len(record.Entries) > 0) {
		_, err := evloop.Await(t, func(ctx context.Context, done func(int, error)) { d.file.Write(ctx, encode(nil, record), done) })
		if err != nil {
			return err
		}
	}
	return d.remember(record)
}

func (d *diskLog) remember(record *pb.Message) error {
	err := d.memory.Append(record.Entries)
	if err == nil && record.Term != nil {
		err = d.memory.SetHardState(&pb.HardState{Term: record.Term, Vote: record.Vote, Commit: record.Commit})
	}
	return err
}
