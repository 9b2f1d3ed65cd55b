package evws_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/evhttp"
	"github.com/evloop/evloop/evsim"
	"github.com/evloop/evloop/evws"
)

// simulated is a client's view of a simulation.
type simulated struct {
	echoes []string
	closed error
}

// addEchoServer adds a host whose connections have several settings, and so are in several groups.
func addEchoServer(s *evsim.Sim, onClose func(error)) (shutDown func()) {
	var loop *evloop.Loop
	s.Host("server", func(l *evloop.Loop) error {
		loop = l
		h := evws.Handler(l, &evws.Options{Compression: true, Subprotocols: []string{"a", "b", "c"}}, func(c *evws.Conn, _ *http.Request) {
			echo(c)
			c.OnClose(onClose)
		})
		_, err := l.Listen("tcp", ":80", evhttp.NewServer(l, h, &evhttp.Options{OnLoop: true}).Accept)
		return err
	})
	return func() { loop.Shutdown(time.Minute) }
}

func addClient(s *evsim.Sim, name string, messages []string) *simulated {
	client := new(simulated)
	s.Host(name, func(l *evloop.Loop) error {
		opts := &evws.Options{Compression: name != "b", Subprotocols: []string{name}}
		evws.Dial(context.Background(), l, "ws://server", opts, func(c *evws.Conn, err error) {
			if err != nil {
				panic(err)
			}
			c.OnMessage(func(_ evws.Kind, p []byte) { client.echoes = append(client.echoes, string(p)) })
			c.OnClose(func(err error) { client.closed = err })
			for _, m := range messages {
				_ = c.Send(evws.Text, []byte(m))
			}
		})
		return nil
	})
	return client
}

func TestDefaultsOnASimulatedNetworkReplay(t *testing.T) {
	messages := []string{"", "é€😀", prose(300), prose(70000)}
	evsim.Check(t, 20, nil, func(s *evsim.Sim) error {
		var ends []error
		shutDown := addEchoServer(s, func(err error) { ends = append(ends, err) })
		a, b, c := addClient(s, "a", messages), addClient(s, "b", messages), addClient(s, "c", messages)
		cutOff := addClient(s, "d", nil)
		must(t, s.Run(10*time.Minute))
		if len(ends) > 0 {
			return fmt.Errorf("an idle connection ended with %w", ends[0])
		}
		s.Partition("server", "d")
		must(t, s.Run(62*time.Second))
		if len(ends) != 1 || !errors.Is(ends[0], os.ErrDeadlineExceeded) || !errors.Is(cutOff.closed, os.ErrDeadlineExceeded) {
			return fmt.Errorf("after three intervals of silence the server has %v and the client %w", ends, cutOff.closed)
		}
		shutDown()
		must(t, s.Run(time.Second))
		for _, client := range []*simulated{a, b, c} {
			if !slices.Equal(client.echoes, messages) {
				return fmt.Errorf("got %d echoes, or wrong ones", len(client.echoes))
			}
			must(t, wantCode(t, client.closed, evws.StatusGoingAway).Err)
		}
		return nil
	})
}
