package doctest

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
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
	paths := map[string]string{"evloop": module, "evhttp": module + "/evhttp", "unix": "golang.org/x/sys/unix"}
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

// goWith runs "go verb" on sources, each as a package of its own. An overlay puts them
// inside the module, at paths that do not change, so the build cache spares those seen before.
func goWith(t *testing.T, verb string, sources ...string) (output string) {
	t.Helper()
	dir, replace := t.TempDir(), make(map[string]string)
	overlay := filepath.Join(dir, "overlay.json")
	args := []string{verb, "-overlay", overlay}
	for i, source := range sources {
		name := fmt.Sprint("snippet", i)
		writeFile(t, filepath.Join(dir, name), source)
		replace[filepath.Join(name, "snippet.go")] = filepath.Join(dir, name)
		args = append(args, "./"+name)
	}
	data, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	writeFile(t, overlay, string(data))
	return shell{t: t}.run("go", args...)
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
	goWith(t, "build", sources...)
}

// readmeProgram returns the README's first Go block, and the block after it, which is its output.
func readmeProgram(t *testing.T) (source, output string) {
	t.Helper()
	_, blocks := readPage(t, inRoot(t, "README.md"))
	i := slices.IndexFunc(blocks, func(b block) bool { return b.language == "go" })
	if i < 0 || i+1 == len(blocks) || blocks[i+1].language != "text" {
		t.Fatal("the README has no go block that is followed by a text block")
	}
	return blocks[i].code, blocks[i+1].code
}

func TestReadmeProgramPrintsWhatItSays(t *testing.T) {
	needCheckout(t)
	source, want := readmeProgram(t)
	if got := goWith(t, "run", source); got != want {
		t.Errorf("the program printed %q, and the README says %q", got, want)
	}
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
