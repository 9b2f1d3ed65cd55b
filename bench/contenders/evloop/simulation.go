package main

import (
	"context"
	"fmt"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/bench/internal/work"
	"github.com/evloop/evloop/evsim"
)

func init() { work.Register("simulated", simulated) }

// simulated bounces a message between two hosts. Any others have a listener and a distant
// timer, and the two also hold as many idle connections as the parameter "idle" says.
func simulated() {
	const distant = 100 * 365 * 24 * time.Hour
	s := evsim.New(1, nil)
	message, left := work.Fill(64), 0
	bounce := func(c *evloop.Stream) {
		c.OnData(func(p []byte) int {
			if len(p) < len(message) {
				return 0
			}
			left--
			if left > 0 {
				work.Must(c.Write(message))
			}
			return len(message)
		})
	}
	var client *evloop.Stream
	for i := range work.Int("hosts") {
		s.Host(fmt.Sprint("h", i), func(l *evloop.Loop) error {
			l.AfterFunc(distant, func() {})
			for n := 0; i == 0 && n <= work.Int("idle"); n++ {
				l.Dial(context.Background(), "tcp", "h1:1", func(c *evloop.Stream, err error) {
					client = work.Must(c, err)
					bounce(c)
				})
			}
			_, err := l.Listen("tcp", ":1", bounce)
			return err
		})
	}
	work.Check(s.Run(time.Second))
	work.Measure(func(n int) {
		left = n
		work.Must(client.Write(message))
		work.Check(s.Run(time.Duration(n) * 50 * time.Millisecond))
		work.Expect("messages left", left, 0)
	}).Report()
}
