// Package simnet is an IPv4 network in memory, with TCP and UDP, on which all that can
// vary is drawn from a seed. It knows nothing of loops, and is not safe for concurrent use.
package simnet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/queue"
)

// Config describes a network, and the simulation that it is part of.
type Config struct {
	MinLatency, MaxLatency time.Duration
	Loss                   float64

	Rand    *rand.Rand
	Events  *eventq.Queue
	Elapsed *atomic.Int64
	Trace   func(node, format string, args ...any) // may be nil
}

// Network is a set of nodes, of which each can reach any other unless they are partitioned.
type Network struct {
	config   Config
	byName   map[string]*Node
	byAddr   map[netip.Addr]*Node
	lastAddr netip.Addr
	cuts     map[[2]*Node]*cut
	spare    []*segment
}

// A cut is a partition between two nodes.
type cut struct {
	stalled queue.List[*socket] // whose output waits for it to heal
}

// What a node sends to itself takes a time between these, and is never lost.
const (
	minLoopback = 10 * time.Microsecond
	maxLoopback = 50 * time.Microsecond
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// New returns a network with no nodes.
func New(config Config) *Network {
	return &Network{
		config: config, lastAddr: netip.AddrFrom4([4]byte{10, 0, 0, 0}),
		byName: make(map[string]*Node), byAddr: make(map[netip.Addr]*Node), cuts: make(map[[2]*Node]*cut),
	}
}

// Add makes a node. Its address is the next from 10.0.0.1 on, unless its name is one.
func (n *Network) Add(name string) (*Node, error) {
	addr, notAddr := netip.ParseAddr(name)
	switch {
	case !isName(name):
		return nil, errors.New("a name is made of ASCII letters, digits, dots, hyphens and underscores")
	case canonical(name) == "localhost" || addr.IsLoopback() || addr.IsUnspecified():
		return nil, errors.New("every host has that name for itself")
	case n.Node(name) != nil || n.byAddr[addr] != nil:
		return nil, errors.New("the name is taken")
	}
	if notAddr != nil {
		n.lastAddr = n.lastAddr.Next()
		for n.byAddr[n.lastAddr] != nil {
			n.lastAddr = n.lastAddr.Next()
		}
		addr = n.lastAddr
	}
	node := &Node{network: n, name: name, addr: addr}
	n.byName[canonical(name)], n.byAddr[addr] = node, node
	return node, nil
}

// Node returns the node with the given name, or nil.
func (n *Network) Node(name string) *Node { return n.byName[canonical(name)] }

// Partition lets nothing pass between a and b, in either direction.
func (n *Network) Partition(a, b *Node) {
	if n.cuts[pair(a, b)] == nil {
		n.cuts[pair(a, b)] = new(cut)
	}
}

// Heal undoes Partition, and sends again what streams had on the way.
func (n *Network) Heal(a, b *Node) {
	c := n.between(a, b)
	delete(n.cuts, pair(a, b))
	for c != nil && c.stalled.Len() > 0 {
		c.stalled.Front().Value.resend()
	}
}

// between returns what separates a and b, or nil.
func (n *Network) between(a, b *Node) *cut {
	if len(n.cuts) == 0 {
		return nil
	}
	return n.cuts[pair(a, b)]
}

func (n *Network) now() time.Duration { return time.Duration(n.config.Elapsed.Load()) }

// arrival draws when something that leaves a now gets to b.
func (n *Network) arrival(a, b *Node) time.Duration {
	least, most := n.config.MinLatency, n.config.MaxLatency
	if a == b {
		least, most = minLoopback, maxLoopback
	}
	return n.now() + least + time.Duration(n.config.Rand.Int64N(int64(most-least)+1))
}

// loses draws whether a packet from a to b is lost.
func (n *Network) loses(a, b *Node) bool {
	return n.config.Loss > 0 && a != b && n.config.Rand.Float64() < n.config.Loss
}

func (n *Network) oneIn(odds int) bool { return n.config.Rand.IntN(odds) == 0 }

func pair(a, b *Node) [2]*Node {
	if b.addr.Less(a.addr) {
		a, b = b, a
	}
	return [2]*Node{a, b}
}

func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func isName(name string) bool {
	return canonical(name) != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(".-_", r)
	})
}

func unsupported(what string) error {
	return fmt.Errorf("the simulated network has no %s: %w", what, errors.ErrUnsupported)
}
