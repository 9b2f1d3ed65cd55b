package main

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dop251/goja"
	"golang.org/x/sys/unix"

	"github.com/evloop/evloop"
)

// host has the methods that node.js builds on. Goja throws the errors they return.
type host struct{ e *engine }

func (h host) callback(fn goja.Value) func() { return func() { h.e.call(fn) } }

func (h host) Timeout(ms int64, fn goja.Value) *evloop.Timer {
	return h.e.loop.AfterFunc(time.Duration(ms)*time.Millisecond, h.callback(fn))
}

func (h host) Interval(ms int64, fn goja.Value) *evloop.Timer {
	return h.e.loop.Every(time.Duration(ms)*time.Millisecond, h.callback(fn))
}

func (h host) Immediate(fn goja.Value) *evloop.Immediate { return h.e.loop.Immediate(h.callback(fn)) }

func (h host) NextTick(fn goja.Value) { h.e.loop.NextTick(h.callback(fn)) }

func (h host) ReadFile(path string, done goja.Value) {
	h.e.loop.ReadFile(context.Background(), path, h.completion(done))
}

var digests = map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

func (h host) Pbkdf2(password, salt []byte, iterations, length int, digest string, done goja.Value) error {
	newHash := digests[strings.ReplaceAll(strings.ToLower(digest), "-", "")]
	if newHash == nil {
		return fmt.Errorf("the digest must be sha1, sha256, sha384 or sha512, not %q", digest)
	}
	secret, salt := string(password), slices.Clone(salt) // the script goes on, and may change them
	evloop.Compute(context.Background(), h.e.loop, func(context.Context) ([]byte, error) {
		return pbkdf2.Key(newHash, secret, salt, iterations, length)
	}, h.completion(done))
	return nil
}

// completion calls done with an ArrayBuffer, or with null, a message and an error code.
func (h host) completion(done goja.Value) func([]byte, error) {
	return func(data []byte, err error) {
		vm := h.e.vm
		if err == nil {
			h.e.call(done, vm.ToValue(vm.NewArrayBuffer(data)))
			return
		}
		errno, _ := errors.AsType[syscall.Errno](err)
		h.e.call(done, goja.Null(), vm.ToValue(err.Error()), vm.ToValue(unix.ErrnoName(errno)))
	}
}

func (h host) UTF8(text string) goja.ArrayBuffer { return h.e.vm.NewArrayBuffer([]byte(text)) }

func (h host) Text(data []byte, encoding string) (string, error) {
	switch strings.ToLower(encoding) {
	case "utf8", "utf-8":
		return string([]rune(string(data))), nil // invalid bytes become U+FFFD
	case "hex":
		return hex.EncodeToString(data), nil
	case "base64":
		return base64.StdEncoding.EncodeToString(data), nil
	}
	return "", fmt.Errorf("the encoding must be utf8, hex or base64, not %q", encoding)
}

func (h host) Stdout(text string) { h.write(h.e.stdout, text) }
func (h host) Stderr(text string) { h.write(h.e.stderr, text) }

func (h host) write(w io.Writer, text string) {
	if _, err := io.WriteString(w, text); err != nil {
		h.e.end(1, err)
	}
}

func (h host) Exit(status int) { h.e.end(status, nil) }
