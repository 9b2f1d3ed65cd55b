package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/evloop/evloop/internal/testcert"
)

// trickle is one end of a connection in memory that moves a random few bytes at a time.
type trickle struct {
	Transport // the rest is never called
	random    *rand.Rand
	peer      *trickle
	inbox     bytes.Buffer
	ended     bool
}

func (t *trickle) Notify(Events) {}

func (t *trickle) Read(scratch []byte) ([]byte, error) {
	n, _ := t.inbox.Read(scratch[:t.random.IntN(len(scratch))])
	switch {
	case n > 0:
		return scratch[:n], nil
	case t.ended && t.inbox.Len() == 0:
		return nil, io.EOF
	}
	return nil, ErrAgain
}

func (t *trickle) Write(vec [][]byte) (int, error) {
	n := min(len(vec[0]), t.random.IntN(1<<t.random.IntN(18)))
	if n == 0 {
		return 0, ErrAgain
	}
	return t.peer.inbox.Write(vec[0][:n])
}

func (t *trickle) CloseWrite() error {
	t.peer.ended = true
	return nil
}

// securedPair runs both sides of a handshake in turns.
func securedPair(t *testing.T, random *rand.Rand) (client, server *TLS) {
	identity := testcert.New("server")
	configs := [...]HandshakeConfig{{TLS: identity.Client(), Client: true}, {TLS: identity.Server()}}
	configs[0].TLS.ServerName = "localhost"
	ends := [...]*trickle{{random: random}, {random: random}}
	ends[0].peer, ends[1].peer = ends[1], ends[0]
	buffers, scratch := new(TLSBuffers), make([]byte, 512)
	var sides [2]*Handshake
	for i, config := range configs {
		config.Buffers, config.Slots = buffers, new(Slots)
		config.Catch = func(fn func(), after func(error)) { fn(); after(nil) }
		sides[i] = NewHandshake(t.Context(), ends[i], nil, config)
	}
	var secured [2]*TLS
	for i := 0; secured[0] == nil || secured[1] == nil; i ^= 1 {
		if secured[i] != nil {
			continue
		}
		switch wait, err := sides[i].Advance(scratch); {
		case wait != 0:
		case err != nil:
			t.Fatal(err)
		case sides[i].Done():
			secured[i], _, _ = sides[i].Result(ends[i]) // nothing has been written yet
		default:
			sides[i].Compute()
		}
	}
	return secured[0], secured[1]
}

func TestTLSCountsPlaintextOnlyOnceItsRecordsHaveLeft(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		client, server := securedPair(t, random)
		sent := make([]byte, 300<<10)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(sent)
		var got []byte
		readAll := func() (err error) {
			for scratch := make([]byte, 64<<10); !Failed(err) && server.Transport.(*trickle).inbox.Len() > 0; {
				var p []byte
				p, err = server.Read(scratch)
				got = append(got, p...)
			}
			return err
		}
		for counted := 0; counted < len(sent); {
			n, err := client.Write([][]byte{sent[counted:]})
			counted += n
			if readErr := readAll(); Failed(err) || Failed(readErr) || len(got) < counted {
				t.Fatalf("seed %d: %d bytes are counted, and %d have arrived: %v, %v", seed, counted, len(got), err, readErr)
			}
		}
		for WouldBlock(client.CloseWrite()) {
		}
		if err := readAll(); !errors.Is(err, io.EOF) || !bytes.Equal(got, sent) {
			t.Errorf("seed %d: got %d of %d bytes, and %v", seed, len(got), len(sent), err)
		}
	}
}

func TestSlotsAreHandedOnPastAWaiterThatLeft(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var slots Slots
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if first, second := slots.take(ended), slots.take(ended); first != nil || second == nil {
		t.Fatalf("of one slot, the first taker got %v and the second %v", first, second)
	}
	took := make(chan error)
	go func() { took <- slots.take(t.Context()) }()
	slots.give()
	if err := <-took; err != nil || slots.take(ended) == nil {
		t.Errorf("the waiter got %v, or the slot is free although it has it", err)
	}
}
