// Files hashes and gzips every regular file in a directory tree, in memory that does
// not grow with the files, while a timer on the loop keeps a progress line going.
//
//	go run ./examples/files [-out dir] [-n 4] tree
//
// It prints each file's SHA-256, size, gzipped size and name. With -out it also writes
// the gzipped files there, and never overwrites one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/evloop/evloop"
)

func main() {
	log.SetFlags(0)
	out := flag.String("out", "", "write the gzipped files under this `directory`")
	n := flag.Int("n", 4, "files in progress at once")
	flag.Parse()
	if flag.NArg() != 1 || *n < 1 {
		log.Fatal("usage: files [-out dir] [-n files, at least 1] tree")
	}
	if err := packTree(flag.Arg(0), *out, *n, os.Stdout, os.Stderr); err != nil {
		log.Fatal(err)
	}
}

// tree is the state of the walk. Only the loop touches it, so it needs no lock.
type tree struct {
	ctx              context.Context
	loop             *evloop.Loop
	root, out        string
	results, console io.Writer

	dirs, files []string  // found and not yet begun, relative to root
	listing     bool      // a directory is being read
	idle        []*packer // the buffers that bound memory: a file needs one to begin

	packed, failed int
	bytes          int64
	progressShown  bool
}

func packTree(root, out string, n int, results, console io.Writer) (err error) {
	t := &tree{results: results, console: console, dirs: []string{"."}}
	if err := t.locate(root, out); err != nil {
		return err
	}
	if t.loop, err = evloop.New(nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.loop.Close()) }()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	t.ctx = ctx

	interrupt, err := t.loop.Notify(func(os.Signal) { cancel() }, os.Interrupt)
	if err != nil {
		return err
	}
	interrupt.Unref()
	t.loop.Every(100*time.Millisecond, t.showProgress).Unref()
	for range n {
		t.idle = append(t.idle, newPacker(t))
	}
	t.advance()
	err = t.loop.Run(context.Background()) // after an interrupt it goes on to clean up

	t.showProgress()
	fmt.Fprintln(console)
	if t.failed > 0 {
		err = errors.Join(err, fmt.Errorf("%d files or directories failed", t.failed))
	}
	return errors.Join(err, ctx.Err())
}

// locate resolves both directories, so that the walk can tell the output by its path.
func (t *tree) locate(root, out string) (err error) {
	if t.root, err = realPath(root); err != nil || out == "" {
		return err
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	if t.out, err = realPath(out); err == nil && t.out == t.root {
		return errors.New("the output directory is the tree itself")
	}
	return err
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// advance starts whatever can start. It lists a directory only when out of files.
func (t *tree) advance() {
	if t.ctx.Err() != nil {
		return
	}
	for len(t.files) > 0 && len(t.idle) > 0 {
		pop(&t.idle).pack(pop(&t.files))
	}
	if len(t.files) == 0 && len(t.dirs) > 0 && !t.listing {
		t.list(pop(&t.dirs))
	}
}

func (t *tree) list(dir string) {
	t.listing = true
	t.loop.ReadDir(t.ctx, filepath.Join(t.root, dir), func(entries []fs.DirEntry, err error) {
		t.listing = false
		t.fail(err)
		for _, entry := range entries {
			name := filepath.Join(dir, entry.Name())
			if entry.Type().IsRegular() {
				t.files = append(t.files, name)
			} else if entry.IsDir() && filepath.Join(t.root, name) != t.out {
				t.dirs = append(t.dirs, name)
			}
		}
		t.advance()
	})
}

// finished takes back a packer whose files are closed.
func (t *tree) finished(p *packer) {
	if t.fail(p.err); p.err == nil {
		t.packed++
		t.hideProgress()
		fmt.Fprintf(t.results, "%x  %d  %d  %s\n", p.hash.Sum(nil), p.size, p.gzipped, p.name)
	}
	t.idle = append(t.idle, p)
	t.advance()
}

func (t *tree) fail(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		t.failed++
		t.hideProgress()
		fmt.Fprintln(t.console, err)
	}
}

func (t *tree) showProgress() {
	t.progressShown = true
	fmt.Fprintf(t.console, "\r%d files, %.1f MiB", t.packed, float64(t.bytes)/(1<<20))
}

func (t *tree) hideProgress() {
	if t.progressShown {
		t.progressShown = false
		fmt.Fprintf(t.console, "\r%40s\r", "")
	}
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
