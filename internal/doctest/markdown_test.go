package doctest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// A block is fenced code in a Markdown file.
type block struct {
	language string
	line     int // of the code's first line
	code     string
}

// readPage splits a Markdown file into its code blocks and the rest.
func readPage(t *testing.T, name string) (prose string, blocks []block) {
	t.Helper()
	var rest strings.Builder
	var open *block
	for i, line := range strings.SplitAfter(readFile(t, name), "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &block{language: language, line: i + 2}
		case fence:
			blocks, open = append(blocks, *open), nil
		case open != nil:
			open.code += line
		default:
			rest.WriteString(line)
		}
	}
	if open != nil {
		t.Fatalf("%s:%d: the code block has no end", name, open.line-1)
	}
	return rest.String(), blocks
}

// importable maps package names to paths. Of two with the same name, the shorter path wins.
func importable(t *testing.T) map[string]string {
	paths := map[string]string{"evloop": module, "unix": "golang.org/x/sys/unix"}
	for _, name := range []string{"evhttp", "evws", "evsim"} {
		paths[name] = module + "/" + name
	}
	for p := range strings.FieldsSeq(shell{t: t}.run("go", "list", "std")) {
		name := path.Base(p)
		hidden := strings.Contains(p, "internal") || strings.HasPrefix(p, "vendor/")
		if known, ok := paths[name]; !hidden && (!ok || len(p) < len(known)) {
			paths[name] = p
		}
	}
	return paths
}

// asFile makes a Go file of a snippet. The compiler's errors in it point into the page.
func asFile(t *testing.T, page string, b block, packages map[string]string) string {
	t.Helper()
	const clause = "package snippet\n"
	code := fmt.Sprintf("//line %s:%d\n%s", page, b.line, b.code)
	files := token.NewFileSet()
	if _, err := parser.ParseFile(files, "", code, parser.PackageClauseOnly); err == nil {
		return code
	}
	file, err := parser.ParseFile(files, "", clause+code, parser.SkipObjectResolution)
	must(t, err)

	// Without imports the check fails, but it tells the snippet's own names from those of packages.
	info := &types.Info{Uses: make(map[*ast.Ident]types.Object)}
	_, _ = (&types.Config{Error: func(error) {}}).Check("snippet", files, []*ast.File{file}, info)
	var imports []string
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if x, ok := selector.X.(*ast.Ident); ok && info.Uses[x] == nil && packages[x.Name] != "" {
				imports = append(imports, fmt.Sprintf("import %q\n", packages[x.Name]))
			}
		}
	}
	slices.Sort(imports)
	return clause + strings.Join(slices.Compact(imports), "") + code
}

// build runs "go build" with flags on sources, each as a package of its own. An overlay puts them
// inside the module, at paths that do not change, so the build cache spares those seen before.
func build(t *testing.T, sources []string, flags ...string) {
	t.Helper()
	dir, replace := t.TempDir(), make(map[string]string)
	overlay := filepath.Join(dir, "overlay.json")
	args := append([]string{"build", "-overlay", overlay}, flags...)
	for i, source := range sources {
		name := fmt.Sprint("snippet", i)
		writeFile(t, filepath.Join(dir, name), source)
		replace[filepath.Join(name, "snippet.go")] = filepath.Join(dir, name)
		args = append(args, "./"+name)
	}
	data, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	writeFile(t, overlay, string(data))
	shell{t: t}.run("go", args...)
}

func TestSnippetsCompile(t *testing.T) {
	needSlow(t)
	packages := importable(t)
	var sources []string
	for _, page := range filesNamed(t, inRoot(t, "."), "*.md") {
		_, blocks := readPage(t, page)
		for _, b := range blocks {
			if b.language == "go" {
				sources = append(sources, asFile(t, page, b, packages))
			}
		}
	}
	if len(sources) < 2 {
		t.Fatalf("found %d snippets", len(sources))
	}
	build(t, sources)
}

// readmeServer returns the README's first Go block, changed to listen on a free port, and
// the exchange in the block after it: a line to send, and the reply.
func readmeServer(t *testing.T) (source, request, reply string) {
	t.Helper()
	_, blocks := readPage(t, inRoot(t, "README.md"))
	i := slices.IndexFunc(blocks, func(b block) bool { return b.language == "go" })
	if i < 0 || i+1 == len(blocks) {
		t.Fatal("the README has no go block that is followed by another block")
	}
	session := regexp.MustCompile(`^\$ nc (\S+) (\d+)\n(.+\n)(.+\n)$`).FindStringSubmatch(blocks[i+1].code)
	if session == nil {
		t.Fatal("the README's server is not followed by an nc command, a line and a reply")
	}
	host, port := session[1], session[2]
	address := net.JoinHostPort(host, port)
	if !strings.Contains(blocks[i].code, address) {
		t.Fatalf("the README's server does not listen on %s", address)
	}
	return strings.ReplaceAll(blocks[i].code, address, net.JoinHostPort(host, "0")), session[3], session[4]
}

// checkReply starts a server that prints its address, and has one exchange with it.
func checkReply(t *testing.T, binary, request, want string) {
	t.Helper()
	cmd := shell{t: t}.command(binary)
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // it reports the kill
	}()
	var address string
	_, err = fmt.Fscanf(output, "listening on %s\n", &address)
	must(t, err)

	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = conn.Write([]byte(request))
	must(t, err)
	got, err := bufio.NewReader(conn).ReadString('\n')
	must(t, err)
	if got != want {
		t.Errorf("the server replied %q, and the README says %q", got, want)
	}
}

func TestReadmeServerRepliesAsItSays(t *testing.T) {
	needCheckout(t)
	source, request, reply := readmeServer(t)
	binary := filepath.Join(t.TempDir(), "server")
	build(t, []string{source}, "-o", binary)
	checkReply(t, binary, request, reply)
}

var (
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the names that GitHub gives a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	prose, _ := readPage(t, page)
	for _, match := range heading.FindAllStringSubmatch(prose, -1) {
		names = append(names, strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(match[1], "")), " ", "-"))
	}
	return names
}

func TestRelativeLinksLeadSomewhere(t *testing.T) {
	needCheckout(t)
	for _, page := range filesNamed(t, inRoot(t, "."), "*.md") {
		prose, _ := readPage(t, page)
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose, ""), -1) {
			to, err := url.Parse(match[1])
			must(t, err)
			if to.IsAbs() {
				continue
			}
			target := page
			if to.Path != "" {
				target = filepath.Join(filepath.Dir(page), to.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, to, err)
			} else if to.Fragment != "" && filepath.Ext(target) == ".md" && !slices.Contains(anchors(t, target), to.Fragment) {
				t.Errorf("%s links to %s, which has no such heading", page, to)
			}
		}
	}
}

func TestReadmeListsEveryPageAndExample(t *testing.T) {
	needCheckout(t)
	names := exampleDirs(t)
	for _, page := range filesNamed(t, inRoot(t, "docs"), "*.md") {
		names = append(names, "docs/"+filepath.Base(page))
	}
	readme := readFile(t, inRoot(t, "README.md"))
	for _, name := range names {
		if !strings.Contains(readme, "]("+name+")") {
			t.Errorf("the README has no link to %s", name)
		}
	}
}

func TestArchitectureListsEveryFileAndInternalPackage(t *testing.T) {
	needCheckout(t)
	page := readFile(t, inRoot(t, "docs/architecture.md"))
	for _, pattern := range []string{"*.go", "internal/*"} {
		paths, err := filepath.Glob(inRoot(t, pattern))
		must(t, err)
		for _, path := range paths {
			name := filepath.Base(path)
			if !strings.HasSuffix(name, "_test.go") && !strings.Contains(page, "`"+name+"`") {
				t.Errorf("docs/architecture.md does not list %s", name)
			}
		}
	}
}
