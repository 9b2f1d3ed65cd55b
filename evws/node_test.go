package evws_test

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/evloop/evloop/evws"
	"github.com/evloop/evloop/internal/testos"
)

// nodeClient has messages echoed, and is closed by the server.
const nodeClient = `
if (typeof WebSocket === 'undefined') { console.log('too old'); process.exit(); }
const assert = require('node:assert');
const messages = ['', 'é😀', 'text '.repeat(50000), new Uint8Array(70000).map((_, i) => i * i)];
const ws = new WebSocket(process.argv[1], ['other', 'echo']);
ws.binaryType = 'arraybuffer';
ws.onopen = () => messages.forEach((m) => ws.send(m));
ws.onmessage = ({ data }) => {
  assert.deepStrictEqual(typeof data === 'string' ? data : new Uint8Array(data), messages.shift());
  if (messages.length === 0) ws.send('bye');
};
ws.onclose = (e) => console.log(ws.protocol, ws.extensions !== '', e.code, e.reason, e.wasClean, messages.length);
`

func TestNodesWebSocket(t *testing.T) {
	testos.NeedProcesses(t)
	node, err := exec.LookPath("node")
	testos.SkipIf(t, err != nil, "node is not installed")
	for _, compress := range []bool{false, true} {
		l, closed := startLoop(t, nil), make(chan error, 1)
		opts := &evws.Options{Compression: compress, Subprotocols: []string{"echo"}}
		address := onEvHTTP(false, true)(t, l, evws.Handler(l.Loop, opts, func(c *evws.Conn, _ *http.Request) {
			c.OnMessage(func(kind evws.Kind, p []byte) {
				if string(p) == "bye" {
					_ = c.Close(4000, "adiós")
				} else {
					_ = c.Send(kind, p)
				}
			})
			c.OnClose(func(err error) { closed <- err })
		}), nil)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		output, err := exec.CommandContext(ctx, node, "--no-warnings", "-e", nodeClient, "ws://"+address).CombinedOutput()
		cancel()
		got := strings.TrimSpace(string(output))
		testos.SkipIf(t, got == "too old", "this node has no WebSocket")
		if want := fmt.Sprint("echo ", compress, " 4000 adiós true 0"); err != nil || got != want {
			t.Fatalf("node ended with %v and printed %q, want %q", err, got, want)
		}
		must(t, wantCode(t, await(t, closed), 4000).Err)
	}
}
