package jsonline

import (
	"bytes"
	"encoding/json"
	"strings"
)

// A Command is one of Node's own messages.
type Command struct {
	Name string `json:"cmd"`
	// Type says what the descriptor of a Handle is.
	Type string `json:"type,omitempty"`
	// Message is the application's message in a Handle.
	Message json.RawMessage `json:"msg,omitempty"`
	// Key names the server of Node's that accepted a connection.
	Key   string `json:"key,omitempty"`
	Count *int   `json:"count,omitempty"`
	// Declined marks the Ack of a Handle whose message was not wanted with its descriptor. Node
	// ignores the field, whereas after a Nack it would deliver the message again.
	Declined bool `json:"declined,omitempty"`
}

// The commands that pass a descriptor. After a Handle its sender sends nothing but answers
// until it has one. After a Nack it tries again, up to MaxResends times.
const (
	Handle = "NODE_HANDLE"
	Ack    = "NODE_HANDLE_ACK"
	Nack   = "NODE_HANDLE_NACK" // the descriptor did not arrive, or was closed at once

	MaxResends = 3
)

// The types of a Handle that are stream sockets.
const (
	Socket = "net.Socket"
	Server = "net.Server"
)

const internalPrefix = "NODE_"

// Line returns the command as it is sent. Its Message must be valid JSON.
func (c Command) Line() []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(c) // nothing else in it can be refused
	return line.Bytes()
}

// IsInternal reports whether Node would keep a message from the application.
func IsInternal(message []byte) bool {
	_, ok := parseCommand(message)
	return ok
}

func parseCommand(message []byte) (c Command, ok bool) {
	// The prefix may be spelt with escapes, each of which starts in one of these ways.
	if !bytes.Contains(message, []byte(internalPrefix)) &&
		!bytes.Contains(message, []byte(`\u004`)) && !bytes.Contains(message, []byte(`\u005`)) {
		return c, false
	}
	var fields map[string]json.RawMessage // a struct would match "CMD" too
	if json.Unmarshal(message, &fields) != nil {
		return c, false
	}
	text := func(name string) (s string) {
		if field := fields[name]; field != nil {
			_ = json.Unmarshal(field, &s) // what is not a string counts as missing
		}
		return s
	}
	c = Command{Name: text("cmd"), Type: text("type"), Message: fields["msg"], Key: text("key")}
	c.Declined = string(fields["declined"]) == "true"
	return c, strings.HasPrefix(c.Name, internalPrefix) && c.Name != internalPrefix
}
