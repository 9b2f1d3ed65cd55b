//go:build unix

package browser

import (
	"bufio"
	"flag"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var screenshot = flag.String("screenshot", "", "`file` for a picture of the page")

func startChat(t *testing.T) (server *exec.Cmd, address string) {
	binary := filepath.Join(t.TempDir(), "chat")
	if out, err := exec.Command("go", "-C", "../../chat", "build", "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	server = exec.Command(binary, "-addr", "127.0.0.1:0", "-loops", "2")
	server.Stderr = t.Output()
	stdout, err := server.StdoutPipe()
	must(t, err)
	must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	return server, "http://" + strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
}

func TestTwoPagesChatAndMarkupStaysText(t *testing.T) {
	const (
		// The first page leaves as a guest to join with a name, and when that is announced is a race.
		lines  = `[...document.querySelectorAll('#log p')].map((p) => p.textContent).filter((s) => s != 'guest left').join('\n')`
		name   = `<i>Bo</i>`
		markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script> &amp; 世界`
	)
	if _, err := exec.LookPath("chromium"); err != nil {
		t.Skip("this test needs Chromium:", err)
	}
	server, address := startChat(t)
	browser := startChromium(t)
	ann := browser.open(address)
	ann.await(lines, "guest joined")
	ann.enter("[name=name]", "Ann")
	ann.await(lines, "Ann joined")
	ann.text(`document.querySelector('#log').replaceChildren()`)
	bo := browser.open(address + "/?name=" + url.QueryEscape(name))

	want := name + " joined"
	both := func(line string) {
		t.Helper()
		want += line
		ann.await(lines, want)
		bo.await(lines, want)
	}
	both("")
	ann.enter("#text", "Hello!")
	both("\nAnn: Hello!")
	bo.enter("#text", markup)
	both("\n" + name + ": " + markup)
	for _, p := range []page{ann, bo} {
		p.await(`document.title + document.querySelectorAll('#log :not(p, bdi)').length`, "Chat0")
	}
	if *screenshot != "" {
		must(t, os.WriteFile(*screenshot, ann.screenshot(), 0o600))
	}

	must(t, server.Process.Signal(os.Interrupt))
	ann.await(lines+`.includes('code 1001')`, "true")
	must(t, server.Wait())
}
