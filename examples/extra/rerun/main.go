// Rerun runs a command, and runs it again whenever something under a directory changes.
//
//	go run ./rerun [-dir .] [-quiet 100ms] -- go test ./...
//
// A command that is still running is stopped first. Names that begin with a dot are
// ignored. It shows how a library that speaks in channels plugs into the loop.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/evloop/evloop"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("rerun: ")
	dir := flag.String("dir", ".", "the `directory` to watch, with all below it")
	quiet := flag.Duration("quiet", 100*time.Millisecond, "how long changes must pause before a run")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: rerun [-dir directory] [-quiet duration] -- command [arguments]")
	}
	if err := rerun(*dir, *quiet, flag.Args(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// rerun returns after an interrupt, once the command has ended.
func rerun(dir string, quiet time.Duration, argv []string, stdout *os.File) (err error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	loop, err := evloop.New(nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, loop.Close()) }()

	r := &runner{loop: loop, argv: argv, stdout: stdout}
	_, err = loop.Notify(func(os.Signal) { r.quit() }, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err != nil {
		return err
	}

	// One save is several events, so each only pushes the run back.
	settled := loop.AfterFunc(0, r.restart)
	ctx := context.Background()
	evloop.Receive(loop, watcher.Events, func(event fsnotify.Event) {
		if event.Op == fsnotify.Chmod || hidden(event.Name) {
			return
		}
		settled.Reset(quiet)
		if event.Has(fsnotify.Create) { // it may be a directory
			evloop.Submit(ctx, loop, func(context.Context) (struct{}, error) {
				return struct{}{}, watchTree(watcher, event.Name)
			}, func(_ struct{}, err error) {
				if err != nil {
					log.Print(err)
				}
				settled.Reset(quiet) // what changed before the watch began has sent no event
			})
		}
	})
	evloop.Receive(loop, watcher.Errors, func(err error) {
		log.Print(err)
		settled.Reset(quiet) // events may have been lost
	})

	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return err
	}
	if err := errors.Join(watcher.Add(dir), watchTree(watcher, dir)); err != nil {
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	if _, err := exec.LookPath(argv[0]); err != nil {
		return err
	}
	return loop.Run(ctx)
}

// watchTree adds root and the directories below it, since fsnotify does not recurse.
func watchTree(watcher *fsnotify.Watcher, root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			if path != root && hidden(path) {
				return fs.SkipDir
			}
			err = watcher.Add(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // editors remove their temporary files at once
		}
		return err
	})
}

func hidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }
