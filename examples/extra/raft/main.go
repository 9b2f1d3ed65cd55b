// Raft is a replicated key-value store on go.etcd.io/raft. Start three, and talk to any:
//
//	for id in 1 2 3; do go run ./raft -id $id -dir /tmp/store$id & done
//	printf 'put colour teal\nget colour\n' | nc -N 127.0.0.1 7101
//
// The answers are "ok", "value teal", "refused REASON", or "unknown" if the cluster has not
// decided in time. Without -dir a node forgets its log when it ends, and must not rejoin.
// The log is never compacted, and the port trusts whoever reaches it.
//
// Its tests run the same nodes under evsim, with partitions and crashes, and check that what
// the clients saw is linearizable. With -stale-reads it is not, and they find that.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/evloop/evloop"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("raft: ")
	c := config{random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))}
	peers := flag.String("peers", "127.0.0.1:7101,127.0.0.1:7102,127.0.0.1:7103", "the `addresses` of all nodes, in the same order for each")
	flag.Uint64Var(&c.id, "id", 0, "this node's place in -peers, from 1")
	flag.StringVar(&c.dir, "dir", "", "the `directory` of this node's log; by default it is kept in memory")
	flag.BoolVar(&c.sync, "sync", true, "wait for the disk, so that the log outlasts a power cut")
	flag.BoolVar(&c.staleReads, "stale-reads", false, "a fault: a leader answers reads by itself, even if it has been deposed")
	flag.Parse()
	c.peers = strings.Split(*peers, ",")
	if err := run(c); err != nil {
		log.Fatal(err)
	}
}

func run(c config) error {
	l, err := evloop.New(nil)
	if err != nil {
		return err
	}
	n, err := startNode(l, c)
	if err == nil {
		_, err = l.Notify(func(os.Signal) { l.Shutdown(2 * time.Second) }, os.Interrupt, syscall.SIGTERM)
	}
	if err != nil {
		return errors.Join(err, l.Close())
	}
	fmt.Println("listening on", n.listener.Addr())
	err = l.Run(context.Background())
	return errors.Join(n.failure, err, l.Close())
}
