package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evloop/evloop/internal/testos"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTreeIsHashedAndGzippedAndNothingIsOverwritten(t *testing.T) {
	root := t.TempDir()
	out := filepath.Join(root, "out")
	files := map[string][]byte{
		"empty":     nil,
		"a/one":     []byte("one"),
		"a/b/chunk": make([]byte, chunkSize),
		"a/b/large": bytes.Repeat([]byte("0123456789"), chunkSize/4),
	}
	must(t, os.MkdirAll(filepath.Join(root, "a/b"), 0o700))
	if !testos.Windows { // where only some users may make links
		must(t, os.Symlink(".", filepath.Join(root, "cycle")))
	}
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(root, name), data, 0o600))
	}

	var results, console strings.Builder
	must(t, packTree(root, out, 2, &results, &console))
	if strings.Count(results.String(), "\n") != len(files) || !strings.Contains(console.String(), "4 files, 0.9 MiB") {
		t.Errorf("printed %q and %q", &results, &console)
	}
	if err := packTree(root, out, 2, io.Discard, io.Discard); err == nil {
		t.Error("a second run into the same directory succeeded")
	}
	for name, want := range files {
		packed, err := os.ReadFile(filepath.Join(out, name+".gz"))
		must(t, err)
		zip, err := gzip.NewReader(bytes.NewReader(packed))
		must(t, err)
		if got, err := io.ReadAll(zip); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s unpacks to %d bytes, %v", name, len(got), err)
		}
		line := fmt.Sprintf("%x  %d  %d  %s\n", sha256.Sum256(want), len(want), len(packed), filepath.FromSlash(name))
		if !strings.Contains(results.String(), line) {
			t.Errorf("%q is missing from %q", line, &results)
		}
	}
}
