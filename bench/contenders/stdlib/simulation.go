package main

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evloop/evloop/bench/internal/work"
)

func init() { work.Register("simulated", simulated) }

// simulated bounces a message over net.Pipe in a bubble, which only a test can make. Each
// side sleeps for the latency before it writes.
func simulated() {
	measure := func(t *testing.T) {
		work.Measure(func(n int) {
			synctest.Test(t, func(*testing.T) {
				a, b := net.Pipe()
				go bounce(b, n/2, true)
				bounce(a, n-n/2, false)
			})
		}).Report()
		os.Exit(0)
	}
	testing.Main(regexp.MatchString, []testing.InternalTest{{Name: "simulated", F: measure}}, nil, nil)
}

// bounce sends n messages, and closes c once its last has been answered or the peer has closed.
func bounce(c net.Conn, n int, answers bool) {
	defer c.Close()
	message := work.Fill(64)
	if answers {
		_, _ = io.ReadFull(c, message) // an end means that there is nothing to send
	}
	for range n {
		time.Sleep(time.Millisecond + rand.N(19*time.Millisecond))
		work.Must(c.Write(message))
		_, _ = io.ReadFull(c, message) // as above
	}
}
