package simnet

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/evloop/evloop/internal/eventq"
	"github.com/evloop/evloop/internal/transport"
)

func addNodes(t *testing.T, names ...string) (nodes []*Node) {
	t.Helper()
	n := New(Config{MinLatency: 1, MaxLatency: 1, Rand: rand.New(rand.NewPCG(1, 2)), Events: new(eventq.Queue), Elapsed: new(atomic.Int64)})
	for _, name := range names {
		node, err := n.Add(name)
		if err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func TestANameThatIsAnAddressKeepsIt(t *testing.T) {
	nodes := addNodes(t, "10.0.0.2", "a", "b")
	for i, want := range []string{"10.0.0.2", "10.0.0.1", "10.0.0.3"} {
		if got := nodes[i].addr.String(); got != want {
			t.Errorf("%s has %s, want %s", nodes[i].name, got, want)
		}
	}
	if _, err := nodes[0].network.Add("10.0.0.3"); err == nil {
		t.Error("two nodes have one address")
	}
}

func TestDialsThatFailAtOnce(t *testing.T) {
	node := addNodes(t, "a")[0]
	for address, want := range map[string]error{"192.0.2.1:1": syscall.EHOSTUNREACH, "[2001:db8::1]:1": errors.ErrUnsupported} {
		if _, err := node.Dial("tcp", address, func(transport.Connection, error) {}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", address, err, want)
		}
	}
}

func TestAPortIsSharedOnlyOnceAllAreTaken(t *testing.T) {
	node := addNodes(t, "a")[0]
	for range ephemeralPorts {
		node.takePort()
	}
	node.returnPort(40000)
	if free, shared := node.takePort(), node.takePort(); free != 40000 || shared != 40001 {
		t.Errorf("got ports %d and %d", free, shared)
	}
}
