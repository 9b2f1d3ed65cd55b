package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/evloop/evloop"
)

// A link carries this node's messages to one other. Raft sends again what is lost, so
// those that find no connection, or a full one, are dropped.
type link struct {
	stream   *evloop.Stream
	dialling bool
}

const (
	messagePrefix = "raft " // tells a node's line from a client's
	maxLine       = 4 << 20
	maxCommand    = 64 << 10
	dialTimeout   = time.Second
)

// accept serves a connection from a client or a node, one line at a time.
func (n *node) accept(c *evloop.Stream) {
	c.OnClose(func(error) {}) // peers come and go
	c.Unref()                 // and a shutdown does not wait for them
	c.OnData(func(p []byte) int {
		line, _, whole := bytes.Cut(p, []byte("\n"))
		encoded, isMessage := bytes.CutPrefix(line, []byte(messagePrefix))
		switch {
		case len(line) > maxLine || !isMessage && len(line) > maxCommand:
			c.Abort()
		case !whole:
			return 0
		case isMessage:
			if m, err := decode(encoded); err == nil {
				n.receive(m)
			}
		default:
			c.Pause() // so that answers keep their order
			n.execute(string(bytes.TrimSuffix(line, []byte("\r"))), func(answer string) {
				_, _ = c.Write([]byte(answer + "\n")) // the client may have left
				c.Resume()
			})
		}
		return min(len(line)+1, len(p))
	})
}

func (n *node) send(m *pb.Message) {
	to := m.GetTo()
	if to < 1 || to > uint64(len(n.links)) {
		return
	}
	k := &n.links[to-1]
	if k.stream != nil && k.stream.Buffered() < maxLine {
		_, _ = k.stream.Write(encode([]byte(messagePrefix), m)) // a failure closes it
		return
	}
	n.raft.ReportUnreachable(to)
	if k.stream == nil && !k.dialling {
		k.dial(n.loop, n.peers[to-1])
	}
}

func (k *link) dial(l *evloop.Loop, address string) {
	k.dialling = true
	ctx, cancel := l.WithTimeout(context.Background(), dialTimeout)
	l.Dial(ctx, "tcp", address, func(c *evloop.Stream, err error) {
		cancel()
		k.stream, k.dialling = c, false
		if err == nil {
			c.Unref()
			c.OnData(func(p []byte) int { return len(p) }) // only reading notices the peer's end
			c.OnEnd(func([]byte) { c.Abort() })
			c.OnClose(func(error) { k.stream = nil })
		}
	})
}

// encode appends m to line, and ends that.
func encode(line []byte, m *pb.Message) []byte {
	encoded, _ := proto.Marshal(m) // it has no field that can be invalid
	return append(base64.StdEncoding.AppendEncode(line, encoded), '\n')
}

func decode(line []byte) (*pb.Message, error) {
	encoded, err := base64.StdEncoding.AppendDecode(nil, line)
	if err != nil {
		return nil, err
	}
	m := new(pb.Message)
	return m, proto.Unmarshal(encoded, m)
}
