package main

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

type command struct {
	run             func(c *client, args [][]byte)
	least, most     int // arguments
	whileSubscribed bool
}

var commands = map[string]command{
	"ping":        {(*client).ping, 0, 1, true},
	"echo":        {(*client).echo, 1, 1, false},
	"get":         {(*client).get, 1, 1, false},
	"set":         {(*client).set, 2, maxArgs, false},
	"del":         {(*client).del, 1, maxArgs, false},
	"incr":        {(*client).incr, 1, 1, false},
	"subscribe":   {(*client).subscribe, 1, maxArgs, true},
	"unsubscribe": {(*client).unsubscribe, 0, maxArgs, true},
	"publish":     {(*client).publish, 2, 2, false},
	"quit":        {(*client).quit, 0, 0, true},
	"command":     {(*client).describe, 0, maxArgs, false},
	"config":      {(*client).config, 2, 2, false},
}

func (c *client) execute(name []byte, args [][]byte) {
	var lower [16]byte // longer than any command
	n := copy(lower[:], name)
	for i, b := range lower[:n] {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	switch cmd, known := commands[string(lower[:n])]; {
	case !known:
		c.fail("unknown command %.64q", name)
	case len(args) < cmd.least || len(args) > cmd.most:
		c.fail("wrong number of arguments for %q", name)
	case len(c.channels) > 0 && !cmd.whileSubscribed:
		c.fail("%q is not allowed while subscribed", name)
	default:
		cmd.run(c, args)
	}
}

func (c *client) ping(args [][]byte) {
	switch {
	case len(c.channels) > 0:
		c.line("*2")
		c.bulk([]byte("pong"), slices.Concat(args...))
	case len(args) > 0:
		c.echo(args)
	default:
		c.line("+PONG")
	}
}

func (c *client) echo(args [][]byte) { c.bulk(args[0]) }

func (c *client) get(args [][]byte) {
	if e := c.find(args[0]); e != nil {
		c.bulk(e.value)
	} else {
		c.line("$-1")
	}
}

var expiryUnits = map[string]time.Duration{"ex": time.Second, "px": time.Millisecond}

func (c *client) set(args [][]byte) {
	var ttl time.Duration
	if options := args[2:]; len(options) > 0 {
		unit := expiryUnits[strings.ToLower(string(options[0]))]
		if unit == 0 || len(options) != 2 {
			c.fail("syntax error: the options are EX seconds or PX milliseconds")
			return
		}
		n, ok := parseInt(options[1])
		if !ok || n <= 0 || n > math.MaxInt64/int64(unit) {
			c.fail("invalid expire time %.64q", options[1])
			return
		}
		ttl = time.Duration(n * int64(unit))
	}
	e := c.put(args[0], args[1])
	if e.persist(); ttl > 0 {
		c.expire(string(args[0]), e, ttl)
	}
	c.line("+OK")
}

func (c *client) del(keys [][]byte) {
	var n int64
	for _, key := range keys {
		if e := c.find(key); e != nil {
			c.remove(key, e)
			n++
		}
	}
	c.number(':', n)
}

func (c *client) incr(args [][]byte) {
	e := c.find(args[0])
	if e == nil {
		e = c.put(args[0], []byte("0"))
	}
	n, ok := parseInt(e.value)
	if !ok || n == math.MaxInt64 {
		c.fail("value is not an integer or out of range")
		return
	}
	e.value = strconv.AppendInt(e.value[:0], n+1, 10)
	c.number(':', n+1)
}

// parseInt accepts only the way Redis itself writes a number: not "+1", and not "01".
func parseInt(text []byte) (int64, bool) {
	var buf [20]byte
	n, _ := strconv.ParseInt(string(text[:min(len(text), len(buf))]), 10, 64) // a failure does not compare equal
	return n, bytes.Equal(text, strconv.AppendInt(buf[:0], n, 10))
}

func (c *client) subscribe(channels [][]byte) {
	for _, channel := range channels {
		c.join(string(channel))
		c.confirm("subscribe", channel)
	}
}

func (c *client) unsubscribe(channels [][]byte) {
	if len(channels) == 0 {
		for _, channel := range slices.Sorted(maps.Keys(c.channels)) {
			channels = append(channels, []byte(channel))
		}
	}
	if len(channels) == 0 {
		c.line("*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0")
	}
	for _, channel := range channels {
		c.leave(string(channel))
		c.confirm("unsubscribe", channel)
	}
}

func (c *client) confirm(change string, channel []byte) {
	c.line("*3")
	c.bulk([]byte(change), channel)
	c.number(':', int64(len(c.channels)))
}

// publish never waits: a subscriber that stops reading is aborted at its backlog's limit.
func (c *client) publish(args [][]byte) {
	subscribers := c.subscribers[string(args[0])]
	for s := range subscribers {
		s.line("*3\r\n$7\r\nmessage")
		s.bulk(args...)
	}
	c.number(':', int64(len(subscribers)))
}

func (c *client) quit([][]byte) {
	c.line("+OK")
	c.stream.Close()
}

// describe tells redis-cli, which asks on connecting, that there are no help texts.
func (c *client) describe([][]byte) { c.line("*0") }

// settings are what redis-benchmark asks for on connecting: nothing is kept on disk.
var settings = map[string]string{"save": "", "appendonly": "no"}

func (c *client) config(args [][]byte) {
	if !bytes.EqualFold(args[0], []byte("get")) {
		c.fail("unknown subcommand %.64q", args[0])
	} else if value, ok := settings[strings.ToLower(string(args[1]))]; ok {
		c.line("*2")
		c.bulk(args[1], []byte(value))
	} else {
		c.line("*0")
	}
}
