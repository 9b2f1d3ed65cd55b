package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/evloop/evloop"
)

// server is the state that all clients share.
type server struct {
	loop        *evloop.Loop
	keys        map[string]*entry
	subscribers map[string]map[*client]bool // by channel
	scratch     []byte                      // for one line of a reply
}

type entry struct {
	value    []byte
	expiry   *evloop.Timer // nil if the key stays
	deadline time.Time
}

type client struct {
	*server
	stream   *evloop.Stream
	parser   parser
	channels map[string]bool
}

func newServer(loop *evloop.Loop) *server {
	return &server{loop: loop, keys: map[string]*entry{}, subscribers: map[string]map[*client]bool{}}
}

func (s *server) accept(stream *evloop.Stream) {
	c := &client{server: s, stream: stream, channels: map[string]bool{}}
	stream.OnData(c.serve)
	stream.OnClose(func(error) {
		for channel := range c.channels {
			c.leave(channel)
		}
	})
}

// serve answers one request. The stream calls it again while input remains, and sends
// all the replies in one system call.
func (c *client) serve(input []byte) (consumed int) {
	args, n, err := c.parser.parse(input)
	if err != nil {
		c.fail("Protocol error: %v", err)
		c.stream.Close()
	} else if len(args) > 0 {
		c.execute(args[0], args[1:])
	}
	return n
}

// find returns the entry for key, or nil.
func (s *server) find(key []byte) *entry {
	e := s.keys[string(key)]
	// A request can be read in the very tick in which the timer is due.
	if e != nil && e.expiry != nil && !s.loop.Now().Before(e.deadline) {
		s.remove(key, e)
		return nil
	}
	return e
}

// put stores a copy of value, in the memory of the old one if that is about the right size.
func (s *server) put(key, value []byte) *entry {
	e := s.find(key)
	if e == nil {
		e = new(entry)
		s.keys[string(key)] = e
	} else if cap(e.value) > 2*len(value)+16 {
		e.value = nil
	}
	e.value = append(e.value[:0], value...)
	return e
}

func (s *server) remove(key []byte, e *entry) {
	e.persist()
	delete(s.keys, string(key))
}

func (s *server) expire(key string, e *entry, ttl time.Duration) {
	e.deadline = s.loop.Now().Add(ttl)
	e.expiry = s.loop.AfterFunc(ttl, func() { delete(s.keys, key) })
}

func (e *entry) persist() {
	if e.expiry != nil {
		e.expiry.Stop()
		e.expiry = nil
	}
}

func (c *client) join(channel string) {
	if c.subscribers[channel] == nil {
		c.subscribers[channel] = map[*client]bool{}
	}
	c.subscribers[channel][c], c.channels[channel] = true, true
}

func (c *client) leave(channel string) {
	delete(c.channels, channel)
	if delete(c.subscribers[channel], c); len(c.subscribers[channel]) == 0 {
		delete(c.subscribers, channel)
	}
}

// The replies ignore Write's error: it means that the stream has closed, and OnClose tidies up.

// line sends text, which holds nothing that a client wrote.
func (c *client) line(text string) {
	c.scratch = append(append(c.scratch[:0], text...), crlf...)
	_, _ = c.stream.Write(c.scratch)
}

// fail sends an error. A client's text must go through %q, which keeps it on one line.
func (c *client) fail(format string, args ...any) { c.line("-ERR " + fmt.Sprintf(format, args...)) }

// number sends an integer (':'), or the length of an array ('*') or a string ('$').
func (c *client) number(kind byte, n int64) {
	c.scratch = append(strconv.AppendInt(append(c.scratch[:0], kind), n, 10), crlf...)
	_, _ = c.stream.Write(c.scratch)
}

func (c *client) bulk(values ...[]byte) {
	for _, value := range values {
		c.number('$', int64(len(value)))
		_, _ = c.stream.Write(value)
		c.line("")
	}
}
