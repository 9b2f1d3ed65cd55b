//go:build unix

package browser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

const patience = 60 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// chromium speaks the DevTools protocol on a pair of pipes: JSON, with a NUL after each message.
type chromium struct {
	t      *testing.T
	out    *os.File
	in     *bufio.Reader
	lastID int
}

type params map[string]any

func startChromium(t *testing.T) *chromium {
	dir := t.TempDir()
	cmd := exec.Command("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server",
		"--remote-debugging-pipe", "--window-size=720,560", "--user-data-dir="+filepath.Join(dir, "profile"), "about:blank")
	if os.Geteuid() == 0 { // it will not start as root otherwise
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	theirIn, out, err := os.Pipe()
	must(t, err)
	in, theirOut, err := os.Pipe()
	must(t, err)
	var output bytes.Buffer
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirIn, theirOut}, &output
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, 5*time.Second
	must(t, errors.Join(cmd.Start(), theirIn.Close(), theirOut.Close(), in.SetReadDeadline(time.Now().Add(patience))))
	t.Cleanup(func() {
		_, _, _, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait(), in.Close(), out.Close()
		if t.Failed() {
			t.Log(&output)
		}
	})
	return &chromium{t: t, out: out, in: bufio.NewReader(in)}
}

// call decodes the method's result into result, unless that is nil.
func (c *chromium) call(session, method string, p params, result any) {
	c.t.Helper()
	must(c.t, c.try(session, method, p, result))
}

// try is call for a method that the browser may refuse.
func (c *chromium) try(session, method string, p params, result any) error {
	c.t.Helper()
	c.lastID++
	request, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{c.lastID, session, method, p})
	must(c.t, err)
	_, err = c.out.Write(append(request, 0))
	must(c.t, err)
	for {
		text, err := c.in.ReadBytes(0)
		must(c.t, err)
		var reply struct {
			ID            int
			Result, Error json.RawMessage
		}
		must(c.t, json.Unmarshal(text[:len(text)-1], &reply))
		switch {
		case reply.ID != c.lastID: // an event
			continue
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", method, reply.Error)
		case result != nil:
			must(c.t, json.Unmarshal(reply.Result, result))
		}
		return nil
	}
}

type page struct {
	browser *chromium
	session string
}

func (c *chromium) open(url string) page {
	var target struct{ TargetID, SessionID string }
	c.call("", "Target.createTarget", params{"url": url, "newWindow": true}, &target)
	c.call("", "Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}, &target)
	return page{c, target.SessionID}
}

// text returns the value of a JavaScript expression, as a string.
func (p page) text(expression string) string {
	p.browser.t.Helper()
	value, err := p.evaluate(expression)
	must(p.browser.t, err)
	return value
}

func (p page) evaluate(expression string) (string, error) {
	var reply struct{ Result struct{ Value string } }
	err := p.browser.try(p.session, "Runtime.evaluate", params{"expression": "String(" + expression + ")"}, &reply)
	return reply.Result.Value, err
}

// await asks until the expression has the value. A page that is loading may refuse to answer.
func (p page) await(expression, want string) {
	p.browser.t.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		got, err := p.evaluate(expression)
		if err == nil && got == want {
			return
		}
		if time.Since(began) > patience/3 {
			p.browser.t.Fatalf("%s is %q, want %q; error %v", expression, got, want, err)
		}
	}
}

// enter types a line into the field that selector finds.
func (p page) enter(selector, line string) {
	p.text("document.querySelector('" + selector + "').select()")
	p.text("document.querySelector('" + selector + "').focus()")
	p.browser.call(p.session, "Input.insertText", params{"text": line}, nil)
	p.browser.call(p.session, "Input.dispatchKeyEvent", params{"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}, nil)
}

func (p page) screenshot() (png []byte) {
	var reply struct{ Data []byte }
	p.browser.call(p.session, "Page.captureScreenshot", nil, &reply)
	return reply.Data
}
